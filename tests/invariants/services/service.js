// Answers HTTP on the loopback port of its argument, with the help of libuv's pool and a worker.
const { Worker, isMainThread, parentPort } = require("node:worker_threads");

if (isMainThread) {
  const worker = new Worker(__filename);
  const waiting = [];
  worker.on("message", (sum) => waiting.shift().end(`${sum}\n`));
  const server = require("node:http").createServer((request, response) => {
    response.setHeader("Connection", "close");
    if (request.url === "/stop") {
      response.end();
      server.close(() => worker.terminate());
      return;
    }
    require("node:zlib").gzip(Buffer.alloc(100000), () => {
      waiting.push(response);
      worker.postMessage(1000);
    });
  });
  server.listen(process.argv[2], "127.0.0.1");
} else {
  parentPort.on("message", (count) => {
    parentPort.postMessage([...Array(count).keys()].reduce((sum, next) => sum + next));
  });
}
