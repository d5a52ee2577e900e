// Prints, as JSON, the codes of the errors that the Khronos validator finds in each file named.
const { readFile } = require("fs/promises");
const path = require("path");
const validator = require("gltf-validator");

async function findErrorCodes(file) {
  const readBytes = async (name) => new Uint8Array(await readFile(name));
  const report = await validator.validateBytes(await readBytes(file), {
    maxIssues: 0,
    externalResourceFunction: (uri) => readBytes(path.resolve(path.dirname(file), decodeURIComponent(uri))),
  });
  return report.issues.messages.filter((message) => message.severity === 0).map((message) => message.code);
}

Promise.all(process.argv.slice(2).map(findErrorCodes)).then((codes) => console.log(JSON.stringify(codes)));
