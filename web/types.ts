// What the page reads of the API. docs/openapi.json has all of it.

export interface Tenant {
  name: string;
  key: { role: "agent" | "approver" | "admin"; label?: string };
}

export interface Paged {
  pagination: { next: string | null };
}

/** With `view=text`, so that no number is rounded on its way to the person who approves it. */
export interface Approval {
  id: string;
  kind: "call" | "request";
  state: string;
  createdAtMs: number;
  expiresAtMs: number;
  decidedBy?: string;
  note?: string;

  runId?: string;
  reason?: "approval" | "host" | "unknown-outcome";
  hostFunctionName?: string;
  call?: number;
  line?: number;
  arguments?: string;
  payload?: string;

  sandbox?: string;
  method?: string;
  url?: string;
  urlBase64?: string;
  headers?: [string, string][];
  headersBase64?: string;
  injectedHeaders?: string[];
  body?: string;
  bodyBase64?: string;
}

export interface Call {
  call: number;
  hostFunctionName: string;
  arguments?: unknown;
  argumentsStart?: string;
  status: string;
  started: boolean;
  error?: { message: string };
}

export interface Run {
  id: string;
  status: string;
  summary?: string;
  createdBy: string;
  createdAtMs: number;
  source?: string;
  input?: unknown;
  value?: unknown;
  error?: { code: string; message: string; stack?: string };
  calls?: Call[];
}

export interface RunEvent extends Partial<Call> {
  number: number;
  timeMs: number;
  type: string;
  level?: string;
  text?: string;
  state?: string;
  decidedBy?: string;
  note?: string;
}

export interface Sandbox {
  name: string;
  status: string;
  image: string;
  vcpus: number;
  memory: number;
  createdAt: number;
  totalDurationMs: number;
  totalActiveCpuDurationMs: number;
  totalIngressBytes: number;
  totalEgressBytes: number;
  peakMemoryBytes: number;
  networkPolicy?: { mode: string; document?: unknown };
}

export interface LogEntry {
  timeMs: number;
  kind: string;
  verdict: string;
  host?: string;
  port?: number;
  method?: string;
  path?: string;
  rule?: string;
  reason?: string;
}

/** A part of the page, which is asked every second to bring itself up to date. */
export interface View {
  root: HTMLElement;
  refresh(): Promise<void>;
}
