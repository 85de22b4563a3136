// `callgate run` has Node load this before a program. Node before 22.21 ignores the proxy variables, and so, in every
// version, does a client with a connection pool of its own, such as the AWS SDK. Here their connections are tunnelled.
"use strict";

const net = require("node:net");
const { Duplex } = require("node:stream");
const tls = require("node:tls");

const direct = { net: net.connect, tls: tls.connect };

/** Stands in for the socket to `target`, which the caller needs at once, while the proxy is still being asked. */
class Tunnel extends Duplex {
  connecting = true;

  constructor(proxy, target) {
    super({ allowHalfOpen: false });
    this.raw = direct.net({ host: proxy.hostname, port: proxy.port, noDelay: true });
    this.raw.on("timeout", () => this.emit("timeout"));
    const login = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`)).toString("base64");
    const headers = { Host: target, "Proxy-Authorization": `Basic ${login}` };
    require("node:http")
      .request({ method: "CONNECT", path: target, headers, createConnection: () => this.raw })
      .on("error", (error) => this.destroy(error))
      .on("connect", ({ statusCode }, raw, head) => {
        if (statusCode !== 200) {
          const error = new Error(`callgate could not connect to ${target} (status ${statusCode})`);
          return this.destroy(Object.assign(error, { code: "ECONNREFUSED" }));
        }
        if (head.length) this.push(head);
        raw.on("data", (data) => this.push(data) || raw.pause());
        raw.on("end", () => this.push(null)).on("error", (error) => this.destroy(error));
        this.connecting = false;
        this.emit("connect");
      })
      .end();
  }

  whenOpen(action) { this.connecting ? this.once("connect", action) : action(); }
  _read() { this.whenOpen(() => this.raw.resume()); }
  _write(data, _encoding, done) { this.whenOpen(() => this.raw.write(data, done)); }
  _final(done) { this.whenOpen(() => this.raw.end(() => done())); }
  _destroy(error, done) { this.raw.destroy(); done(error); }
  destroySoon() { this.end(() => this.destroy()); }
  setNoDelay() { return this; }
  setKeepAlive() { return this; }
  setTimeout(milliseconds, listener) {
    this.raw.setTimeout(milliseconds);
    return listener ? this[milliseconds ? "once" : "off"]("timeout", listener) : this;
  }
  ref() { this.raw.ref(); return this; }
  unref() { this.raw.unref(); return this; }
}

function addressOf({ host, port }) {
  return `${net.isIPv6(host) ? `[${host}]` : host || "localhost"}:${port}`.toLowerCase();
}

function install(proxy, plainHttp) {
  tls.connect = function (...given) {
    const [options, listener] = given;
    // `_agentKey` marks an https.Agent's connection. Databases and mail stay direct.
    const isWeb = options?.port == 443 || options?._agentKey || `${options?.ALPNProtocols}`.match(/h2|http/);
    if (!isWeb || options.socket || options.path) return direct.tls(...given);
    const tunnel = new Tunnel(proxy, addressOf(options));
    const secure = direct.tls({ ...options, socket: tunnel }, listener);
    // Otherwise an idle connection in a pool would keep the program from ending.
    secure.ref = () => (tunnel.ref(), secure);
    secure.unref = () => (tunnel.unref(), secure);
    return secure;
  };

  // Nothing marks a plain connection as HTTP, so only those to a known address are tunnelled.
  net.connect = net.createConnection = function (...given) {
    const [options, listener] = given;
    const target = options?.port && !options.path && addressOf(options);
    if (!plainHttp.has(target) || target === proxy.host) return direct.net(...given);
    const tunnel = new Tunnel(proxy, target);
    return listener ? tunnel.once("connect", listener) : tunnel;
  };

  const { fetch: directFetch } = globalThis;
  if (!directFetch) return;
  globalThis.fetch = function fetch(resource, options) {
    try {
      const { protocol, hostname, port } = new URL(resource.url ?? resource);
      if (protocol === "http:") plainHttp.add(`${hostname}:${port || 80}`);
    } catch {} // fetch reports a bad URL itself.
    return directFetch(resource, options);
  };
}

const { CALLGATE_RUN_PROXY, CALLGATE_RUN_HOSTS = "" } = process.env;
// Bun and Deno may obey NODE_OPTIONS, but they read the proxy variables themselves.
if (CALLGATE_RUN_PROXY && !process.versions.bun && !process.versions.deno) {
  install(new URL(CALLGATE_RUN_PROXY), new Set(CALLGATE_RUN_HOSTS.split(",")));
}
