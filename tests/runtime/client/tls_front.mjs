// Stands in for Temporal Cloud's front door: TLS, then an API key or a client certificate.
import { readFileSync } from "node:fs";
import { connect, createSecureServer } from "node:http2";

const [certificate, privateKey, apiKey, address] = process.argv.slice(2);
const cert = readFileSync(certificate);
const temporal = connect(`http://${address}`);
const options = { cert, key: readFileSync(privateKey), ca: cert, requestCert: true, rejectUnauthorized: false };

const server = createSecureServer(options).on("stream", (caller, headers) => {
  caller.on("error", () => {});
  if (headers.authorization !== `Bearer ${apiKey}` && !caller.session.socket.authorized) {
    const refusal = { "grpc-status": 16, "grpc-message": `refused: ${headers.authorization}` };
    return caller.respond({ "content-type": "application/grpc", ...refusal }, { endStream: true });
  }
  const call = temporal.request({ ...headers, ":scheme": "http" });
  let trailers = {};
  call.on("error", () => caller.destroy()).on("trailers", (found) => (trailers = found));
  call.on("response", (answer) => {
    if (caller.destroyed) return;
    if ("grpc-status" in answer) return caller.respond(answer, { endStream: true });
    caller.respond(answer, { waitForTrailers: true });
    call.pipe(caller).on("wantTrailers", () => caller.sendTrailers(trailers));
  });
  caller.on("close", () => call.close(8)).pipe(call);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
