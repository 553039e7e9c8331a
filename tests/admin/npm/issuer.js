// An OpenID Connect issuer on loopback. Usage: node issuer.js PORT CALLBACK_URL
// Whoever signs in as "wrong-CLAIM" gets a well-signed ID token with that claim altered.
import { generateKeyPairSync, sign } from "node:crypto";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();

const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "ql3", client_secret: "$marker-of-the-secret", redirect_uris: [callback] }],
  jwks: { keys: [key.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  // Its own pages load a font from the web.
  features: { devInteractions: { enabled: false } },
  renderError: (context, { error }) => (context.body = error),
  findAccount: (context, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
});

async function interact(context) {
  const accountId = context.query.account;
  if (!accountId) {
    context.type = "html";
    context.body = "<form><label>Account<input name=account></label><button>Go</button></form>";
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: "ql3" });
  grant.addOIDCScope("openid");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

function altered(idToken) {
  const [header, payload] = idToken.split(".");
  const claims = JSON.parse(Buffer.from(payload, "base64url"));
  const wrong = /^wrong-(.+)/.exec(claims.sub)?.[1];
  if (!wrong) return idToken;
  // It passes for somebody who could sign in.
  Object.assign(claims, { sub: "mei", [wrong]: wrong === "exp" ? 1 : "http://localhost:1" });
  const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  return `${signed}.${sign("sha256", signed, wrong === "key" ? newKey() : key).toString("base64url")}`;
}

provider.use(async (context, next) => {
  if (context.path.startsWith("/interaction/")) return interact(context);
  await next();
  if (context.body?.id_token) context.body.id_token = altered(context.body.id_token);
});
provider.listen(port, "127.0.0.1", () => console.log("ready"));
