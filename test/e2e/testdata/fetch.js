// fetch.js URL [ADDRESS] prints a page, from ADDRESS if that is given.
const dns = require("node:dns");

const [url, address] = process.argv.slice(2);
if (address) {
  const lookup = dns.lookup;
  dns.lookup = (_, ...rest) => lookup(address, ...rest);
}
fetch(url).then((response) => response.text()).then(console.log);
