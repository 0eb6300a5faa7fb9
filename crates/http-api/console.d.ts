// The types that the console's modules share. The broker's answers are as in /api/ward/openapi.json, cut to what is used.

interface JSON {
  rawJSON(text: string): unknown;
}

// Pages

type Child = Node | string | number | false | null | undefined | Child[];
// biome-ignore lint/suspicious/noExplicitAny: each listener names its own kind of event
type Listener = (event: any) => unknown;
type Attributes = Record<string, string | number | boolean | null | undefined | Listener>;
type Query = Record<string, string | number | boolean | null | undefined>;
/** What follows the `?` of a page's address. */
type State = Record<string, string | undefined>;
type Table = Record<string, unknown>;
/** A question for /api/ward/may. */
type Proposal = { do: string } & Table;
type May = (proposal: Proposal) => boolean;
type Context = { state: State; me: Situation; can: (ability: string) => boolean };
type Drawing = { tools?: Child; content: Child };
/** Reads all that a page shows, and returns the way to draw it. Drawing must have no other effect. */
type Page = (context: Context) => Promise<(may: May) => Drawing>;
type PageEntry = {
  load: Page;
  title: string;
  /** The part of the navigation that lists it. */
  section?: string;
  /** The list that it belongs to. */
  under?: string;
  /** One of these abilities is needed. */
  needs?: string[];
  /** Infinity for a page that is read only when asked. */
  refreshMs?: number;
};
type Column<Row> = {
  label: string;
  /** What it is sorted and filtered by, and what it shows unless it has a `node`. */
  value?: (row: Row) => string | number | null | undefined;
  node?: (row: Row) => Child;
  /** What the broker sorts it by, in a list that the broker pages. */
  field?: string;
  numeric?: boolean;
};
type ListOptions<Row> = {
  label: string;
  columns: (Column<Row> | false)[];
  key: (row: Row) => string;
  empty: string;
  /** Beside the filter. */
  controls?: Child;
  placeholder?: string;
};
/** What to say after a change, where to go, and what to open next. */
type Done = string | { say: string; go?: string; next?: () => void };

// The broker's answers

type Paged<Row> = { items: Row[]; filtered_count: number; page: number };
type Kind = "queue" | "exchange";
type Resource = { kind: Kind; namespace: string; name: string };
type Quota = { held_bytes: number; max_bytes: number | null; max_rate: number | null };
type Limits = Quota & { max_connections?: number | null; max_channels?: number | null; max_queues?: number | null };
type Usage = Quota & { tenant: string; held_back_for: string[] };
type Situation = {
  name: string;
  groups: string[];
  abilities: string[];
  namespaces: string[];
  clustered: boolean;
  alarms: string[];
  held_back: Usage[];
  suspended_routes: number;
  start_fault: string | null;
  links_down: number;
};
type Stats = Record<string, { rate: number } | undefined>;
type Sample = { at: number; ready: number; unacked: number; published: number; delivered: number; acked: number };
type Samples = { interval_seconds: number; samples: Sample[] };
type Depth = { messages: number; messages_ready: number; messages_unacknowledged: number };
type Overview = {
  product_version: string;
  cluster_name: string;
  object_totals: Record<string, number>;
  queue_totals: Depth;
  message_stats: Stats;
  listeners: { protocol: string; ip_address: string; port: number }[];
};
type Exchange = {
  name: string;
  vhost: string;
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal?: boolean;
  exclusive?: boolean;
  arguments: Table;
  owner?: string;
  policy?: string | null;
};
type Queue = Exchange &
  Depth & {
    consumers: number;
    message_bytes: number;
    messages_delayed: number;
    dead_letters_waiting: number;
    message_stats: Stats;
    operator_policy?: string;
    first_offset?: number;
    next_offset?: number;
  };
type Reader = { name: string; user: string; offset: number; lag: number; connected: boolean };
type QueueDetails = Queue & {
  effective_policy_definition: Table;
  consumer_details: Consumer[];
  named_readers: Reader[];
};
type Consumer = {
  consumer_tag: string;
  user?: string;
  queue: { name: string; vhost: string };
  channel_details: { name?: string; connection_name?: string };
  prefetch_count: number;
  messages_unacknowledged: number;
  waiting_for: string;
};
type Message = {
  position: string;
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: Table;
  payload: string;
  payload_encoding: string;
  payload_bytes: number;
};
type MessagePage = { messages: Message[]; next: string | null; total: number };
type Connection = {
  name: string;
  vhost: string;
  user: string;
  credential: string;
  old_password: boolean;
  via?: string;
  state: string;
  ssl: boolean;
  auth_mechanism: string;
  channels: number;
  timeout: number;
  client_properties: Table;
  connected_at: number;
  recv_oct?: number;
  send_oct?: number;
};
type Channel = {
  name: string;
  number: number;
  vhost: string;
  user: string;
  connection_details: { name: string };
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  consumer_count: number;
  messages_unacknowledged: number;
};
type Grant = { subject: string; actions: string[]; key?: string | null };
type PatternGrant = Grant & { namespace: string; kind: Kind; on: string; as: string };
type Shared = Resource & { owner: string; exists: boolean; grants: Grant[]; pattern_grants?: PatternGrant[] };
type Holder = { subject: string; rule: string; keys: string | null };
type Route = {
  namespace: string;
  kind: string;
  source: string;
  destination: string;
  key: string | null;
  policy: string | null;
  authors: string[];
  state: string;
  destination_missing?: boolean;
  waiting: number;
  turned_away: number;
};
type FlowRoute = Route & { arguments: Table; destination_namespace: string };
type Flow = { incoming: FlowRoute[]; outgoing: FlowRoute[]; owners: State; complete: boolean };
type Outcome = {
  changed?: boolean;
  notes?: string[];
  suspended_routes?: Route[];
  more_suspended_routes?: number;
  remaining_grants?: (Grant & Resource)[];
  more_remaining_grants?: number;
};
type Scope = {
  subject: string;
  effect: string;
  scope: string;
  namespace: string;
  on: string | null;
  key: string | null;
  text: string;
};
type Reservation = { namespace: string; pattern: string; owner: string };
type Held = Resource & { owned: boolean; actions: string[] };
type Holdings = {
  scopes: Scope[];
  sees_all_scopes: boolean;
  resources: Held[];
  resource_count: number;
  bequest: string[];
  bequest_count: number;
  temporary_count: number;
  reservations: Reservation[];
  pattern_grants: PatternGrant[];
  login?: { groups: string[]; credential: string; expires: string | null; only: string[] | null };
};
type User = Limits & {
  name: string;
  enabled: boolean;
  groups: string[];
  has_password: boolean;
  old_password_expires: string | null;
  old_password_use?: { count: number };
  addresses: string[];
};
type Group = Quota & { name: string; members: string[]; names?: Reservation[] };
type Token = {
  id: string;
  name: string | null;
  user: string;
  created: string;
  expires: string | null;
  expired: boolean;
  last_used: string | null;
  only: string[] | null;
  via: string | null;
  made_by: string[];
  from_file: boolean;
};
type Namespace = Limits & {
  name: string;
  read_mode: string;
  write_mode: string;
  stamp: boolean;
  default_queue_type: string;
};
type Policy = {
  vhost: string;
  name: string;
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
  authors?: string[];
  suspended_on?: number;
};
type Parameter = { component: string; vhost: string; name: string; value: Table; authors: string[] };
type Link = { vhost: string; reason?: string; forwarded: number; pending: number };
type Shovel = Link & { name: string; state: string; blocked_status: string };
type FederationLink = Link & {
  id: string;
  type: Kind;
  upstream: string;
  status: string;
  queue?: string;
  exchange?: string;
};
type Refusal = {
  user: string;
  action: string;
  namespace: string | null;
  kind: string;
  name: string;
  key: string | null;
  count: number;
  last: string;
  let_through: boolean;
  allowed_now: boolean;
  rule: string | null;
  remedy: string | null;
  request?: { route: string; body: Table };
};
type AuditRecord = {
  seq: number;
  time: string;
  event: string;
  actor?: string;
  credential?: string;
  address?: string;
  action?: string;
  kind?: string;
  target?: string;
  namespace?: string;
  rule?: string;
  count?: number;
  details?: Table;
};
type Member = {
  name: string;
  address: string | null;
  role: string;
  lag: number | null;
  version: string | null;
  problem: string | null;
};
type Cluster = { leader: string | null; term: number; settled: boolean; members: Member[]; warnings: string[] };
