// Renders each {source, partials, input} on stdin with Google's own Dotprompt; null if it cannot.
import { readFileSync } from "node:fs";
import { Dotprompt } from "dotprompt";

const rendered = [];
for (const { source, partials, input } of JSON.parse(readFileSync(0, "utf8"))) {
  const dotprompt = new Dotprompt({ partials, toolResolver: (name) => ({ name }) });
  const result = await dotprompt.render(source, { input }).catch(() => null);
  rendered.push(result?.messages ?? null);
}
console.log(JSON.stringify(rendered));
