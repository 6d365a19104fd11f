// The JSON that the node answers with, and the types that pages share. The node does not serve it.

/**
 * The reply to each path under `api/`.
 * @typedef {{
 *   overview: Overview,
 *   [topic: `topic?name=${string}`]: TopicDetail,
 *   [group: `group?name=${string}`]: GroupDetail,
 *   browse: RecordPage,
 *   create: { partitions: number, replicas: number },
 *   send: { sent: number },
 *   reset: Move[],
 * }} Replies
 */

/**
 * @typedef {object} Overview
 * @property {string} cluster_id
 * @property {string} version
 * @property {number} node_id
 * @property {string} user
 * @property {number} time
 * @property {string | null} problem
 * @property {boolean} in_touch
 * @property {Broker[]} nodes
 * @property {Topic[]} topics
 * @property {Group[]} groups
 * @property {number | null} [rate] Added by `refresh`.
 * @property {number | null} [lag] Added by `refresh`.
 */

/**
 * @typedef {object} Broker
 * @property {number} id
 * @property {string | null} address
 * @property {string | null} rack
 * @property {"Up" | "Stopping" | "Down"} state
 * @property {number} leaders
 * @property {number} replicas
 */

/**
 * @typedef {object} Topic
 * @property {string} name
 * @property {boolean} internal
 * @property {number} partitions
 * @property {number | null} replicas
 * @property {number} under_replicated
 * @property {number} offline
 * @property {number | null} start
 * @property {number | null} end
 * @property {number | null} [rate] Added by `refresh`.
 * @property {number | null} [records] Added by `refresh`.
 */

/**
 * @typedef {object} TopicDetail
 * @property {Partition[]} partitions
 * @property {Record<string, string> | null} settings
 */

/**
 * @typedef {object} Partition
 * @property {number} partition
 * @property {number | null} leader
 * @property {number[]} replicas
 * @property {number[]} isr
 * @property {number | null} start
 * @property {number | null} end
 */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {string} protocol
 * @property {string} state
 * @property {number} members
 * @property {string[]} topics
 * @property {number | null} lag
 */

/**
 * @typedef {object} GroupDetail
 * @property {string} state
 * @property {Member[]} members
 * @property {number | null} lag
 * @property {PartitionLag[]} partitions
 */

/**
 * @typedef {object} Member
 * @property {string} member_id
 * @property {string} client_id
 * @property {string} host
 * @property {{ topic: string, partition: number }[]} partitions
 */

/**
 * @typedef {object} PartitionLag
 * @property {string} topic
 * @property {number} partition
 * @property {number | null} committed
 * @property {number | null} end
 * @property {number | null} lag
 * @property {string | null} client
 */

/** @typedef {{ topic: string, partition: number, from: number | null, to: number }} Move */

/**
 * @typedef {object} Query
 * @property {string} topic
 * @property {number | null} partition
 * @property {string} from
 * @property {string} search
 * @property {boolean} follow
 * @property {Record<number, number | null>} [cursor]
 */

/**
 * @typedef {object} RecordPage
 * @property {ListedRecord[]} records
 * @property {Record<number, number | null>} cursor
 * @property {number[]} offline The partitions that have no leader, and so were not read.
 * @property {number} scanned
 * @property {boolean} done
 */

/** @typedef {{ base64: string }} Binary */
/** @typedef {string | Binary | null} Data */
/** @typedef {{ key: Data, value: Data, headers: { key: string, value: Data }[] }} Content */
/** @typedef {{ partition: number, offset: number, timestamp: number }} Place */
/** @typedef {Place & ({ too_large: true } | (Content & { too_large?: undefined }))} ListedRecord */

/** @typedef {number | null | undefined} Amount A number that may be unknown. */
/** @typedef {[time: number, value: number][]} Series */

/**
 * @typedef {object} Page
 * @property {HTMLElement[]} parts
 * @property {() => void | Promise<void>} update Called after each look at the cluster.
 * @property {() => void} [leave]
 */

export {};
