/* The Sentinel bus: commands to a resident GPU kernel. Link with -lsentinel_comm.
 *
 * sc_init, sc_launch, sc_submit and sc_shutdown are for one thread at a time. Any thread may call
 * the others at any time. */

#ifndef SENTINEL_COMM_H
#define SENTINEL_COMM_H

/* Made by cbindgen. To renew it: UPDATE_HEADER=1 cargo test -p sentinel-capi --test header */

#include <stdint.h>

/**
 * The opcode that does nothing.
 */
#define SC_OP_NOP 0

/**
 * The opcode after which the bus takes no more commands. `sc_shutdown` must still be called.
 */
#define SC_OP_SHUTDOWN 1

/**
 * The first opcode of a handler. Those from 2 up to here are reserved, and count as errors.
 */
#define SC_OP_USER_BASE 16

/**
 * No flag.
 */
#define SC_FLAG_NONE 0

/**
 * Adds 1 to the command's fence when it has finished, well or badly.
 */
#define SC_FLAG_FENCE_SIGNAL 1

/**
 * The capacity that 0 stands for.
 */
#define SC_RING_CAPACITY_DEFAULT 4096

/**
 * The number of fences.
 */
#define SC_FENCE_SLOTS 256

/**
 * Success.
 */
#define SC_OK 0

/**
 * `sc_init` has not been called, or `sc_shutdown` has since.
 */
#define SC_ERR_NOT_INITIALIZED -1

/**
 * `sc_init` or `sc_launch` was called twice.
 */
#define SC_ERR_ALREADY_RUNNING -2

/**
 * The ring has no room, and the command was not submitted.
 */
#define SC_ERR_RING_FULL -3

/**
 * The device or a setting cannot be used.
 */
#define SC_ERR_CUDA_FAILURE -5

/**
 * A wait ran out of time.
 */
#define SC_ERR_TIMEOUT -6

/**
 * The fence's number is not below `SC_FENCE_SLOTS`.
 */
#define SC_ERR_INVALID_FENCE -7

/**
 * No more commands will run, after a shutdown or a GPU fault.
 */
#define SC_ERR_KERNEL_DEAD -10

/**
 * The bus's counters.
 */
typedef struct ScStats {
  /**
   * Commands that have finished, well or badly.
   */
  uint64_t commands_processed;
  /**
   * Commands that have failed.
   */
  uint64_t commands_errors;
  /**
   * The device's time for each command of the latest batch.
   */
  uint64_t last_dispatch_ns;
  /**
   * The time since `sc_launch`.
   */
  uint64_t kernel_uptime_ns;
} ScStats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Opens the process's bus, and makes `device` the calling thread's CUDA device.
 *
 * `capacity` is rounded up to a power of two, and 0 means `SC_RING_CAPACITY_DEFAULT`. A
 * `pin_core` of -1 leaves scheduling alone. Any other pins the calling thread and asks for
 * `SCHED_FIFO`; a refusal is no error, and `sc_error` tells of it.
 *
 * # Safety
 *
 * Calls of `sc_init`, `sc_launch`, `sc_submit` and `sc_shutdown` must not overlap.
 */
int sc_init(int device, uint32_t capacity, int pin_core);

/**
 * Waits for the device's earlier work, then starts to run commands. Handlers can read
 * `user_data`.
 *
 * # Safety
 *
 * As for `sc_init`.
 */
int sc_launch(void *user_data);

/**
 * Sends a command without waiting. Returns a sequence id that wraps at 16 bits, or an error.
 *
 * A command with an unknown opcode or a null or misaligned pointer is sent, and fails.
 *
 * # Safety
 *
 * As for `sc_init`. The memory that the command names must stay valid, and nothing else may
 * use it in a conflicting way, until a fence shows that it has finished.
 */
int sc_submit(uint8_t opcode,
              uint8_t flags,
              uint64_t a0,
              uint64_t a1,
              uint64_t a2,
              uint64_t a3,
              uint32_t fence);

/**
 * Waits until a fence's value is at least `expected`. A timeout of 0 waits for ever.
 */
int sc_wait_fence(uint32_t fence, uint64_t expected, uint64_t timeout_ns);

/**
 * A fence's value, or 0 if there is no such fence.
 */
uint64_t sc_fence_value(uint32_t fence);

/**
 * The commands that have been submitted and have not finished.
 */
uint32_t sc_pending(void);

/**
 * 1 from launch until shutdown or a GPU fault, even while the kernel is parked. Else 0.
 */
int sc_is_running(void);

/**
 * Reads the counters, which are all 0 without a bus.
 *
 * # Safety
 *
 * `stats` must be null or writable.
 */
void sc_get_stats(struct ScStats *stats);

/**
 * Lets the commands so far finish, and closes the bus. If any of them failed, it still
 * returns `SC_OK`, and `sc_error` describes the first.
 *
 * # Safety
 *
 * As for `sc_init`.
 */
int sc_shutdown(void);

/**
 * What last went wrong on this thread. The next failure there overwrites the text.
 */
const char *sc_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SENTINEL_COMM_H */
