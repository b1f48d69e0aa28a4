// Run a graph with Temporal's SDK alone: node run.mts GRAPH.json RUN_ID
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { Client, Connection } from "@temporalio/client";

type Status = { approvals: { callId: string; tool: string }[] };

const [file, runId] = process.argv.slice(2);
const address = process.env.TEMPORAL_ADDRESS ?? "127.0.0.1:7233";
const client = new Client({ connection: await Connection.connect({ address }) });
const run = await client.workflow.start("GraphRun", {
  args: [JSON.parse(readFileSync(file, "utf8"))],
  workflowId: runId,
  taskQueue: process.env.RETINUE_TASK_QUEUE ?? "retinue",
  workflowTaskTimeout: "3s",
  workflowIdReusePolicy: "REJECT_DUPLICATE",
});
await run.executeUpdate("steer", { args: ["Keep it short."] });

const outcome = run.result();
while (!(await Promise.race([outcome, setTimeout(1000)]))) {
  const status = await run.query<Status>("status");
  for (const { callId, tool } of status.approvals) {
    const verdict = tool === "look_up" ? "approve" : "deny";
    await run.executeUpdate(verdict, { args: [{ callId, by: "run.mts" }] });
  }
}
console.log(JSON.stringify(await outcome));
