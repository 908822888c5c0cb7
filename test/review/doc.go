// Package review tests papd review against a real daemon, and its page in a real browser.
package review
