// Every page, by its name in the address.

import { auditPage } from "./pages/audit.js";
import { brokerPage } from "./pages/broker.js";
import { clusterPage } from "./pages/cluster.js";
import { channelsPage, connectionPage, connectionsPage, consumersPage } from "./pages/connections.js";
import { exchangePage, exchangesPage } from "./pages/exchanges.js";
import { filesPage } from "./pages/files.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { linksPage } from "./pages/links.js";
import { mePage } from "./pages/me.js";
import { messagesPage } from "./pages/messages.js";
import { namespacesPage } from "./pages/namespaces.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { quotasPage } from "./pages/quotas.js";
import { refusalsPage } from "./pages/refusals.js";
import { routesPage } from "./pages/routes.js";
import { scopesPage } from "./pages/scopes.js";
import { sharingPage } from "./pages/sharing.js";
import { tokensPage } from "./pages/tokens.js";
import { userPage, usersPage } from "./pages/users.js";

/** For pages that read files on the broker, or that leave a record each time. */
const WHEN_ASKED = Number.POSITIVE_INFINITY;

/** @type {Record<string, PageEntry>} */
export const PAGES = {
  overview: { load: overviewPage, title: "Overview", section: "" },

  queues: { load: queuesPage, title: "Queues", section: "Messaging" },
  queue: { load: queuePage, title: "Queue", under: "queues" },
  messages: { load: messagesPage, title: "Messages in", under: "queues", refreshMs: WHEN_ASKED },
  exchanges: { load: exchangesPage, title: "Exchanges", section: "Messaging" },
  exchange: { load: exchangePage, title: "Exchange", under: "exchanges" },
  routes: { load: routesPage, title: "Routes", section: "Messaging" },
  policies: { load: policiesPage, title: "Policies", section: "Messaging", needs: ["policies:get", "policies:update"] },
  links: { load: linksPage, title: "Shovels and federation", section: "Messaging" },
  connections: { load: connectionsPage, title: "Connections", section: "Messaging", needs: ["connections:get"] },
  connection: { load: connectionPage, title: "Connection", under: "connections" },
  channels: { load: channelsPage, title: "Channels", under: "connections" },
  consumers: { load: consumersPage, title: "Consumers", under: "connections" },

  refusals: { load: refusalsPage, title: "Refusals", section: "Access", refreshMs: 10_000 },
  sharing: { load: sharingPage, title: "Sharing", section: "Access" },
  groups: {
    load: groupsPage,
    title: "Teams and groups",
    section: "Access",
    needs: ["users:get", "users:update", "teams"],
  },
  group: { load: groupPage, title: "Group", under: "groups" },
  users: { load: usersPage, title: "Users", section: "Access", needs: ["users:get", "users:update"] },
  user: { load: userPage, title: "User", under: "users" },
  scopes: {
    load: scopesPage,
    title: "Scopes and reservations",
    section: "Access",
    needs: ["scopes:get", "scopes:update"],
  },
  tokens: { load: tokensPage, title: "Tokens", section: "Access" },
  audit: { load: auditPage, title: "Audit log", section: "Access", needs: ["audit:get"], refreshMs: WHEN_ASKED },

  namespaces: {
    load: namespacesPage,
    title: "Namespaces",
    section: "Broker",
    needs: ["namespaces:get", "namespaces:update"],
  },
  quotas: { load: quotasPage, title: "Quotas", section: "Broker" },
  cluster: { load: clusterPage, title: "Cluster", section: "Broker", needs: ["metrics:get"] },
  files: { load: filesPage, title: "Export and import", section: "Broker", needs: ["export", "import"] },
  broker: { load: brokerPage, title: "Status", section: "Broker", needs: ["metrics:get", "loggers:get"] },

  me: { load: mePage, title: "Your rights" },
};
