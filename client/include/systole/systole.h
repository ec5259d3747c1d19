/* libsystole: reads a systole engine's verdicts from shared memory, and registers services.
 *
 * Errors. A function with an "Errors" list returns a negative errno value on failure, and systole_error()
 * then returns the message. Besides the listed values, it can return -ENOMEM or the error of a failed system
 * call. The other functions cannot fail.
 *
 * Threads. Only one thread at a time may use a given node or follower; it need not be the thread that created
 * it. Different nodes and followers are independent, so open one for each thread.
 *
 * Arguments. A pointer must not be NULL unless the function allows it. Durations are in nanoseconds, and
 * points in time are nanoseconds on CLOCK_MONOTONIC.
 *
 * While the engine runs, reading peers and reading a current view make no system call. */
#ifndef SYSTOLE_H
#define SYSTOLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct systole_node systole_node;
typedef struct systole_follower systole_follower;

typedef enum systole_state {
    SYSTOLE_UNKNOWN, /* no verdict: the peer is new, the monitor is blind, or the engine is not running */
    SYSTOLE_ALIVE,   /* heartbeats arrive on time */
    SYSTOLE_LATE,    /* a heartbeat is overdue, but the timeout has not expired */
    SYSTOLE_SUSPECT, /* the peer appears to have failed; it may still be running */
    SYSTOLE_DEAD,    /* the daemon on its host reported that its process ended */
    SYSTOLE_LEFT     /* it announced an orderly shutdown */
} systole_state;

/* The cause of a state. The manual's glossary defines each. Later versions may add values. */
typedef enum systole_reason {
    SYSTOLE_REASON_STARTING,
    SYSTOLE_REASON_HEARTBEAT,
    SYSTOLE_REASON_RESTARTED,
    SYSTOLE_REASON_OVERDUE,
    SYSTOLE_REASON_TIMEOUT,
    SYSTOLE_REASON_NO_ANSWER,
    SYSTOLE_REASON_GOODBYE,
    SYSTOLE_REASON_BLIND,
    SYSTOLE_REASON_ENGINE_STALE,
    SYSTOLE_REASON_ENGINE_STOPPED,
    SYSTOLE_REASON_REMOVED,
    SYSTOLE_REASON_SIGNALLED_DOWN, /* the BFD neighbour reported that the session is Down */
    SYSTOLE_REASON_EXITED,         /* the service's process ended */
    SYSTOLE_REASON_HUNG,           /* the service marked no progress within its hang limit */
    SYSTOLE_REASON_GRACE           /* the peer announced a grace period, as for a daemon restart */
} systole_reason;

typedef enum systole_engine {
    SYSTOLE_ENGINE_RUNNING,
    SYSTOLE_ENGINE_STALE,  /* its lease has expired: it is frozen or was killed */
    SYSTOLE_ENGINE_STOPPED /* it shut down in an orderly way */
} systole_engine;

/* A handle to a peer. It may be copied, needs no release, and stays valid when the engine restarts. The
 * functions that read it may update it, so threads must not share one. */
typedef struct systole_peer {
    char name[80];
    uint64_t run;        /* identifies the run of the engine */
    uint32_t slot;       /* index in the arrays of systole_read_table() during that run */
    uint32_t generation; /* distinguishes the successive peers of one slot */
} systole_peer;

typedef struct systole_reading {
    systole_state state;
    systole_reason reason;
    double level;       /* suspicion level; by default the engine suspects a peer at 8 */
    int64_t silence_ns; /* time since the last heartbeat, excluding time in which the monitor was blind */
    int64_t timeout_ns; /* the silence at which the engine suspects the peer */
    int64_t since_ns;   /* time of the last transition that the engine published for this peer */
    uint64_t heartbeats;
    uint64_t incarnation; /* changes when the peer restarts */
} systole_reading;

/* Later versions may add kinds. Ignore events of an unknown kind. */
typedef enum systole_event_kind {
    SYSTOLE_EVENT_TRANSITION,
    SYSTOLE_EVENT_LAPPED,   /* transitions were lost; the next events report the changed states. No peer. */
    SYSTOLE_EVENT_CROSSED,  /* the peer's level has reached one of the follower's thresholds */
    SYSTOLE_EVENT_RECOVERED /* the level has fallen below that threshold again */
} systole_event_kind;

typedef struct systole_event {
    systole_event_kind kind;
    systole_state from;
    systole_state to;
    systole_reason reason;
    int64_t time_ns;
    systole_peer peer; /* its name is empty if the peer was removed and its slot has been reused */
    double threshold;  /* `threshold` and `level` are set only for a crossing or a recovery */
    double level;
} systole_event;

/* Maps the segment of the node `name` and stores the new object in *node. `name` may be NULL or empty if only
 * one node runs on this host.
 * Returns 0. Errors:
 *   -ENOENT  the node has no segment
 *   -EINVAL  `name` is invalid, or is omitted and there are several nodes
 *   -EACCES  the caller may not read the segment
 *   -EPERM   the segment's owner is not trusted, or other users can write it
 *   -EPROTO  the segment is corrupt or has another layout version
 * Threads: any. */
int systole_open(const char* name, systole_node** node);

/* Releases `node`, which may be NULL. Its followers stay valid.
 * Threads: any, once no other thread uses `node`. */
void systole_close(systole_node* node);

/* Returns the state of the engine of `node`, after switching to a restarted engine if there is one.
 * Threads: one at a time for each node. */
systole_engine systole_engine_state(systole_node* node);

/* Stores in *peer a handle to the peer `name` of `node`.
 * Returns 0. Errors:
 *   -ENOENT  the node watches no such peer
 * Threads: one at a time for each node. */
int systole_find(systole_node* node, const char* name, systole_peer* peer);

/* Iterates over the peers of `node`. Set *cursor to 0 before the first call.
 * Returns 1 after storing the next handle in *peer and advancing *cursor, or 0 at the end.
 * Threads: one at a time for each node. */
int systole_next_peer(systole_node* node, uint32_t* cursor, systole_peer* peer);

/* Returns the state of the peer that the handle *peer refers to. It is SYSTOLE_UNKNOWN if no verdict is
 * available for any reason. Updates *peer if the engine of `node` has restarted.
 * Threads: one at a time for each node. */
systole_state systole_peer_state(systole_node* node, systole_peer* peer);

/* Like systole_peer_state(), but stores a consistent snapshot of all the peer's values in *reading.
 * Threads: one at a time for each node. */
void systole_read(systole_node* node, systole_peer* peer, systole_reading* reading);

/* Like systole_peer_state(), but returns the suspicion level, which is finite and not negative.
 * Threads: one at a time for each node. */
double systole_peer_level(systole_node* node, systole_peer* peer);

#define SYSTOLE_NO_PEER 255

/* Reads the peers of `node` into the arrays `states` and `levels`, indexed by slot. Each array is NULL or has
 * `capacity` elements. An empty slot has the state SYSTOLE_NO_PEER and the level 0.
 * Returns the node's number of slots. If that exceeds `capacity`, only the first `capacity` slots are read.
 * Threads: one at a time for each node. */
size_t systole_read_table(systole_node* node, uint8_t* states, float* levels, size_t capacity);

/* Creates a follower of the events of `node` from now on, and stores it in *follower. It may outlive `node`,
 * and another thread may use it concurrently with `node`.
 * Returns 0. Errors: -ENOMEM.
 * Threads: one at a time for each node. */
int systole_follow(systole_node* node, systole_follower** follower);

/* Releases `follower`, which may be NULL, and closes its descriptor.
 * Threads: any, once no other thread uses `follower`. */
void systole_unfollow(systole_follower* follower);

/* Waits up to `timeout_ns` for the next event of `follower`. A timeout of 0 returns immediately, for busy
 * polling, and a negative timeout waits indefinitely.
 * Returns 1 after storing the event in *event, or 0 if the timeout expired or a signal handler ran.
 * Errors: -ENOMEM.
 * Threads: one at a time for each follower. */
int systole_next_event(systole_follower* follower, systole_event* event, int64_t timeout_ns);

/* Replaces the thresholds of `follower` with a copy of the `count` levels at `thresholds`, in any order. A
 * `count` of 0 removes them, and `thresholds` may then be NULL.
 * A late peer crosses each threshold as its level rises, and a peer that is dead or has left crosses all. It
 * recovers when its heartbeats resume. A peer that is already above a threshold crosses it immediately.
 * Returns 0. Errors:
 *   -EINVAL  `count` exceeds 64, or a level is not in (0, 1000000]; the previous thresholds stay
 * Threads: one at a time for each follower. */
int systole_set_thresholds(systole_follower* follower, const double* thresholds, size_t count);

/* Returns a descriptor for poll or epoll, which `follower` owns. When it is readable, call
 * systole_next_event() with a timeout of 0 until that returns 0, which the first call may already do. The
 * first request for the descriptor starts a thread.
 * Errors:
 *   -EMFILE, -EAGAIN  the descriptor or the thread cannot be created
 * Threads: one at a time for each follower. */
int systole_follower_fd(systole_follower* follower);

/* systole_add_peer() and systole_remove_peer() send a request to the daemon and block until it replies. They
 * share these connection errors with systole_service_open():
 *   -ENOENT      the daemon is not running
 *   -EACCES      the daemon does not permit the caller's user
 *   -EPERM       the owner of the daemon's socket is not trusted
 *   -EMFILE      the daemon has reached its connection limit
 *   -EPROTO      the daemon does not support the request
 *   -ECONNRESET  the daemon stopped before it replied
 *   -ETIMEDOUT   the daemon did not reply within 30 s */

typedef struct systole_peer_options {
    int64_t interval_ns;  /* 0 for the node's default */
    const char* detector; /* NULL for the node's default */
    int services;         /* nonzero to watch all of the peer's services too */
} systole_peer_options;

/* Makes `node` watch the peer `name` until the daemon restarts. `address` is an IP address or a host name,
 * with an optional port. `options` may be NULL for the defaults.
 * Returns 0. Errors: the connection errors, and
 *   -EINVAL  the name, address, interval or detector is invalid
 *   -EEXIST  the node already has a peer of that name
 *   -ENOSPC  the node has reached its `capacity`
 * Threads: one at a time for each node. */
int systole_add_peer(systole_node* node, const char* name, const char* address,
                     const systole_peer_options* options);

/* Makes `node` stop watching the peer `name`.
 * Returns 0. Errors: the connection errors, and
 *   -EINVAL  the name is invalid
 *   -ENOENT  the node has no such peer
 *   -EPERM   the peer is a member of the node's group
 * Threads: one at a time for each node. */
int systole_remove_peer(systole_node* node, const char* name);

typedef enum systole_origin {
    SYSTOLE_ORIGIN_CONFIGURED,
    SYSTOLE_ORIGIN_ADDED,
    SYSTOLE_ORIGIN_ENROLLED,
    SYSTOLE_ORIGIN_OFFERED, /* a service of a node whose services are all watched */
    SYSTOLE_ORIGIN_MEMBER   /* a member of the node's group */
} systole_origin;

typedef struct systole_peer_info {
    char address[64]; /* empty until its host name is resolved */
    systole_origin origin;
    int is_bfd;
    int64_t interval_ns; /* the current heartbeat interval */
} systole_peer_info;

/* Stores in *info the settings of the peer that *peer refers to. Updates *peer if the engine of `node` has
 * restarted.
 * Returns 0. Errors:
 *   -ENOENT  the peer has been removed
 *   -EPROTO  the segment is corrupt
 * Threads: one at a time for each node. */
int systole_describe_peer(systole_node* node, systole_peer* peer, systole_peer_info* info);

/* A registration of this process with its local daemon. Any monitor can watch it as the peer NODE/NAME. The
 * peer becomes dead if the process ends without closing the service. */
typedef struct systole_service {
    uint64_t* progress; /* private to the library */
} systole_service;

/* Registers this process as the service `name` of the node `node`, and stores the new object in *service.
 * `node` may be NULL or empty if only one node runs on this host. The service is suspect while it has marked
 * no progress for `hang_limit_ns`; 0 disables that check. Starts a thread and blocks until the daemon
 * replies. Returns 0. Errors: the connection errors (see systole_add_peer()), and -EINVAL  a name is invalid,
 * `node` is omitted and there are several nodes, or `hang_limit_ns` is neither 0 nor at least 1 ms -EEXIST  a
 * running service has that name -EACCES  the caller's user may not register that name -ENOSPC  the node's
 * service table is full Threads: any. */
int systole_service_open(const char* node, const char* name, int64_t hang_limit_ns,
                         systole_service** service);

/* Marks progress of `service` with one store to memory. Call it for each unit of work, and also while idle if
 * the service has a hang limit.
 * Threads: any, concurrently, also in a forked child. */
static inline void systole_progress(systole_service* service) {
    __atomic_store_n(service->progress, __atomic_load_n(service->progress, __ATOMIC_RELAXED) + 1,
                     __ATOMIC_RELAXED);
}

/* Sets the hang limit of `service` to `hang_limit_ns`. 0 disables it, and a positive value below 1 ms counts
 * as 1 ms. Has no effect in a forked child.
 * Threads: any, concurrently. */
void systole_service_set_hang_limit(systole_service* service, int64_t hang_limit_ns);

/* Call it before execve(), which otherwise makes `service` dead. If the new program opens the same name
 * within the daemon's grace period, it continues as the same incarnation. Has no effect in a forked child.
 * Threads: any, concurrently. */
void systole_service_prepare_exec(systole_service* service);

/* Reports that `service` has left, and releases it without blocking. Has no effect if `service` is NULL, or
 * in a forked child.
 * Threads: any, once no other thread uses `service`. */
void systole_service_close(systole_service* service);

/* The view that a group of monitors has agreed on. Fail over only on a view that is not stale, and make your
 * storage refuse lower epochs. The functions that read it share these view errors:
 *   -ENOTSUP  the node is in no group
 *   -EAGAIN   the view changed during every attempt to read it for 1 s
 *   -EPROTO   the segment is corrupt */
typedef struct systole_view {
    uint64_t epoch;       /* 0 until this member has a view */
    int64_t published_ns; /* time at which this member published the epoch */
    uint32_t members;     /* size of the group */
    int stale;            /* nonzero if no majority has confirmed the view within the last second */
    int voting;           /* nonzero if this member is a voter */
    char leader[80];      /* a hint, not a lock; empty if there is no leader */
} systole_view;

typedef struct systole_group_verdict {
    uint32_t suspecting; /* number of members that suspect the peer now */
    int failed;          /* nonzero if the peer is in the view's failed set */
} systole_group_verdict;

/* Stores the latest view of `node` in *view.
 * Returns 0. Errors: the view errors.
 * Threads: one at a time for each node. */
int systole_read_view(systole_node* node, systole_view* view);

/* Stores the latest view of `node` in *view, and that view's verdict on the peer named `peer` in *verdict.
 * The node need not watch the peer. For a name that the group does not know, both fields are 0.
 * Returns 0. Errors: the view errors.
 * Threads: one at a time for each node. */
int systole_read_group_verdict(systole_node* node, const char* peer, systole_view* view,
                               systole_group_verdict* verdict);

/* Stores the latest view of `node` in *view, and points *names to its failed set: one string in which a
 * newline follows each name. `node` owns the string, which is valid until the next call of this function.
 * Returns the number of names. Errors: the view errors.
 * Threads: one at a time for each node. */
int systole_read_failed(systole_node* node, systole_view* view, const char** names);

/* Waits up to `timeout_ns` until the epoch, the leader or the staleness of the view of `node` differs from
 * *view. A negative timeout waits indefinitely.
 * Returns 1 after updating *view, or 0 if the timeout expired or a signal handler ran.
 * Errors: the view errors.
 * Threads: one at a time for each node. */
int systole_await_view(systole_node* node, systole_view* view, int64_t timeout_ns);

/* Returns the name of `state`, such as "alive", as a static string; "invalid" for an undefined value.
 * Threads: any. */
const char* systole_state_name(systole_state state);

/* Returns the name of `reason`, such as "timeout", as a static string; "invalid" for an undefined value.
 * Threads: any. */
const char* systole_reason_name(systole_reason reason);

/* Returns the message of the calling thread's last failure, or "" if there was none. That thread's next
 * failure overwrites the string.
 * Threads: any. */
const char* systole_error(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
