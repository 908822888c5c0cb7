package event

// RequestHarness is the Actor of the traffic with which a task's HTTP requests are passed on.
const RequestHarness = "harness:requests"

// MaxPath is how many bytes of a request's path an event keeps.
const MaxPath = 512
