// A real OpenID provider on loopback: `node oidc_server.mjs REDIRECT_URI`. It prints its issuer.
// Whoever signs in as "ann+ops+pay" is in the groups ops and pay.
import { createServer } from "node:http";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.PACKAGES}/`);
const { default: Provider } = await import(require.resolve("oidc-provider"));
const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const redirect_uris = process.argv.slice(2);
  const provider = new Provider(issuer, {
    clients: [
      { client_id: "console", client_secret: "test only: a/b+c", redirect_uris },
      { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
    ],
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"], profile: ["groups"] },
    findAccount(_, sub) {
      const [name, ...groups] = sub.split("+");
      const claims = { sub, groups, email: `${name}@example.com`, email_verified: name !== "unverified" };
      return { accountId: sub, claims: () => claims };
    },
  });
  server.on("request", provider.callback());
  console.log(`issuer ${issuer}`);
});
