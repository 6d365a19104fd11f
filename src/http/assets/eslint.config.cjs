// For all of the repository's JavaScript, with paths from its root.
// CommonJS, because only `require` follows NODE_PATH to where .ci/run installs the linters.

const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["src/http/assets/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["compat/**/*.{js,mjs,cjs}"], languageOptions: { globals: globals.node } },
];
