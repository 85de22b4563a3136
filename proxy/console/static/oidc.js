// The browser's part of an OIDC sign-in: it keeps the PKCE verifier while it is away. See oidc.py.

export function leaveFor({ url, verifier }) {
  localStorage.setItem("verifier", verifier);
  location.assign(url);
}

// The form that ends the sign-in, if the browser has just come back from the identity provider.
export function providersAnswer() {
  const form = new URLSearchParams(location.search);
  if (location.pathname !== "/login" || !form.has("state")) return null;
  form.set("verifier", localStorage.getItem("verifier") ?? "");
  localStorage.removeItem("verifier");
  return form;
}
