// An OpenID Connect provider, and a reverse proxy that serves the console under /mq/. Both speak HTTPS.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:https";
import { createRequire } from "node:module";

const { library, cert, key, issuer, consoleUrls, secret, accounts, brokerPorts } = JSON.parse(process.argv[2]);
const { default: Provider } = await import(createRequire(`${library}/`).resolve("oidc-provider"));

const signingKey = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const provider = new Provider(issuer, {
  clients: [
    { client_id: "console", client_secret: secret, redirect_uris: consoleUrls },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris: consoleUrls },
  ],
  jwks: { keys: [signingKey] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  claims: { openid: ["sub"], groups: ["groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
  // Its own pages load a font from the internet.
  features: { devInteractions: { enabled: false } },
  renderError: (context, error) => {
    context.body = error;
  },
});

async function interact(incoming, outgoing) {
  const { params } = await provider.interactionDetails(incoming, outgoing);
  const accountId = new URL(incoming.url, issuer).searchParams.get("account");
  if (accountId === null) {
    outgoing.setHeader("Content-Type", "text/html");
    return outgoing.end('<link rel="icon" href="data:,"><form><label>Account <input name="account"></label></form>');
  }
  if (!accounts[accountId]) {
    return provider.interactionFinished(incoming, outgoing, { error: "access_denied" });
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const consent = { grantId: await grant.save() };
  return provider.interactionFinished(incoming, outgoing, { login: { accountId }, consent });
}

let turn = 0;

/** Each request goes to the next broker. */
function forward(incoming, outgoing) {
  if (!incoming.url.startsWith("/mq/")) {
    return outgoing.writeHead(404).end();
  }
  const { method, headers } = incoming;
  const port = brokerPorts[turn++ % brokerPorts.length];
  const onward = request({ host: "127.0.0.1", port, method, headers, path: incoming.url.slice(3), agent: false });
  onward.on("response", (answer) => answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)));
  onward.on("error", () => outgoing.destroy());
  incoming.pipe(onward);
}

function listen(url, handle) {
  const { hostname, port } = new URL(url);
  const server = createServer({ cert: readFileSync(cert), key: readFileSync(key) }, handle);
  return once(server.listen(port, hostname), "listening");
}

const serve = provider.callback();
await listen(issuer, (incoming, outgoing) =>
  (incoming.url.startsWith("/interaction/") ? interact : serve)(incoming, outgoing),
);
await listen(consoleUrls[0], forward);
console.log("ready");
