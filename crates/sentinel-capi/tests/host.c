/* A host program, as C and as C++. Its argument names the scenario to run. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sentinel_comm.h"

#define FILL (SC_OP_USER_BASE + 0)
#define ADD (SC_OP_USER_BASE + 1)
#define SIGNAL SC_FLAG_FENCE_SIGNAL
#define PATIENCE_NS 30000000000ULL

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "line %d: %s (sc_error: %s)\n", __LINE__, #condition, sc_error()); \
            exit(1);                                                                      \
        }                                                                                 \
    } while (0)

/* Memory: from the driver that the library has loaded, or from malloc on the CPU backend. */

static int on_gpu;

#define DRIVER(name, parameters) ((int(*) parameters)dlsym(RTLD_DEFAULT, name))

static uint64_t allocate(size_t bytes) {
    uint64_t address = on_gpu ? 0 : (uint64_t)malloc(bytes);
    CHECK(!on_gpu || DRIVER("cuMemAlloc_v2", (uint64_t *, size_t))(&address, bytes) == 0);
    CHECK(address != 0);
    return address;
}

static void release(uint64_t address) {
    if (on_gpu) CHECK(DRIVER("cuMemFree_v2", (uint64_t))(address) == 0);
    else free((void *)address);
}

static void synchronize(void) { CHECK(!on_gpu || DRIVER("cuCtxSynchronize", (void))() == 0); }

static void copy(uint64_t to, uint64_t from, size_t bytes) {
    if (on_gpu) CHECK(DRIVER("cuMemcpy", (uint64_t, uint64_t, size_t))(to, from, bytes) == 0);
    else memcpy((void *)to, (const void *)from, bytes);
}

static uint32_t word_at(uint64_t address) {
    uint32_t word = 0;
    copy((uint64_t)&word, address, sizeof word);
    return word;
}

static void start(uint32_t capacity) {
    CHECK(sc_init(0, capacity, -1) == SC_OK);
    CHECK(sc_launch(NULL) == SC_OK);
}

static int nop(uint8_t flags, uint32_t fence) { return sc_submit(SC_OP_NOP, flags, 0, 0, 0, 0, fence); }

/* Sends one command on fence 0, and waits for it. */
static void complete(uint8_t opcode, uint64_t a0, uint64_t a1, uint64_t a2, uint64_t a3) {
    uint64_t next = sc_fence_value(0) + 1;
    CHECK(sc_submit(opcode, SIGNAL, a0, a1, a2, a3, 0) >= 0);
    CHECK(sc_wait_fence(0, next, PATIENCE_NS) == SC_OK);
    CHECK(sc_fence_value(0) == next);
}

static ScStats stats(void) {
    ScStats now;
    sc_get_stats(&now);
    return now;
}

static void without_a_bus(void) {
    for (int round = 0; round < 2; round++) {
        CHECK(sc_launch(NULL) == SC_ERR_NOT_INITIALIZED);
        CHECK(nop(0, 0) == SC_ERR_NOT_INITIALIZED);
        CHECK(sc_wait_fence(0, 1, 0) == SC_ERR_NOT_INITIALIZED);
        CHECK(sc_shutdown() == SC_ERR_NOT_INITIALIZED && strstr(sc_error(), "sc_init"));
        CHECK(!sc_is_running() && !sc_pending() && !sc_fence_value(0) && !stats().commands_processed);
        sc_get_stats(NULL);

        start(0);
        CHECK(sc_init(0, 0, -1) == SC_ERR_ALREADY_RUNNING);
        CHECK(sc_launch(NULL) == SC_ERR_ALREADY_RUNNING);
        CHECK(nop(SIGNAL, 0) == 0 && sc_wait_fence(0, 1, 0) == SC_OK && sc_fence_value(0) == 1);
        CHECK(sc_shutdown() == SC_OK);
    }
}

static void bad_settings(void) {
    CHECK(sc_init(-1, 0, -1) == SC_ERR_CUDA_FAILURE && strstr(sc_error(), "device -1"));
    CHECK(sc_init(999, 0, -1) == SC_ERR_CUDA_FAILURE && strstr(sc_error(), "999"));
    CHECK(sc_init(0, UINT32_MAX, -1) == SC_ERR_CUDA_FAILURE && strstr(sc_error(), "capacity"));
    start(1);
    CHECK(nop(SIGNAL, SC_FENCE_SLOTS) == SC_ERR_INVALID_FENCE);
    CHECK(sc_wait_fence(SC_FENCE_SLOTS, 0, 0) == SC_ERR_INVALID_FENCE);
    CHECK(sc_fence_value(SC_FENCE_SLOTS) == 0);
    CHECK(nop(SC_FLAG_NONE, SC_FENCE_SLOTS) == 0);
    CHECK(sc_shutdown() == SC_OK);
    setenv("SENTINEL_BACKEND", "abacus", 1);
    CHECK(sc_init(0, 0, -1) == SC_ERR_CUDA_FAILURE && strstr(sc_error(), "abacus"));
}

static void stock_opcodes(void) {
    enum { LEN = 5003 };
    static float host[LEN + 1];
    CHECK(sc_init(0, 0, -1) == SC_OK && !sc_is_running());
    uint64_t a = allocate(sizeof host), b = allocate(sizeof host), sum = allocate(sizeof host);
    for (int i = 0; i <= LEN; i++) host[i] = (float)i;
    copy(a, (uint64_t)host, sizeof host);
    copy(sum, (uint64_t)host, sizeof host);
    CHECK(sc_launch(NULL) == SC_OK && sc_is_running());

    const uint32_t half = 0x3f000000;
    CHECK(sc_submit(FILL, SC_FLAG_NONE, b, LEN, half, 0, 0) == 0);
    CHECK(sc_submit(ADD, SC_FLAG_NONE, a, b, sum, LEN, 0) == 1);
    complete(ADD, sum, sum, sum, LEN);
    complete(FILL, sum, 0, 7, 0);
    copy((uint64_t)host, sum, sizeof host);
    for (int i = 0; i < LEN; i++) CHECK(host[i] == (float)(2 * i + 1));
    CHECK(host[LEN] == (float)LEN);

    usleep(30000);
    ScStats now = stats();
    CHECK(sc_is_running() && sc_pending() == 0);
    CHECK(now.commands_processed == 4 && now.commands_errors == 0 && now.kernel_uptime_ns >= 30000000);
    CHECK(sc_shutdown() == SC_OK && !sc_is_running());
    CHECK(word_at(b) == half);
    release(a), release(b), release(sum);
}

static void failures_are_counted(void) {
    start(0);
    uint64_t words = allocate(64);
    const uint64_t bad[][5] = {
        {2, 0, 0, 0, 0},           {15, 0, 0, 0, 0},           {ADD + 1, 0, 0, 0, 0},
        {0xff, 0, 0, 0, 0},        {FILL, 0, 4, 1, 0},         {FILL, words + 2, 4, 1, 0},
        {ADD, words, 0, words, 4}, {FILL, words, 1ULL << 32, 1, 0}, {FILL, words, 4000000001ULL, 1, 0},
    };
    for (uint32_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        complete((uint8_t)bad[i][0], bad[i][1], bad[i][2], bad[i][3], bad[i][4]);
        CHECK(stats().commands_errors == i + 1);
        complete(FILL, words, 16, i, 0);
        CHECK(word_at(words) == i && stats().commands_processed == 2 * (i + 1));
    }
    CHECK(sc_shutdown() == SC_OK && strstr(sc_error(), "a command failed"));
    release(words);
}

static void submit_before_launch(void) {
    CHECK(sc_init(0, 5, -1) == SC_OK);
    uint64_t word = allocate(4);
    for (int i = 0; i < 8; i++) CHECK(sc_submit(FILL, SIGNAL, word, 1, (uint64_t)i, 0, 9) == i);
    CHECK(nop(SIGNAL, 9) == SC_ERR_RING_FULL && sc_pending() == 8);
    CHECK(sc_wait_fence(9, 1, 1000000) == SC_ERR_TIMEOUT && strstr(sc_error(), "sc_launch"));
    CHECK(sc_launch(NULL) == SC_OK && sc_wait_fence(9, 8, PATIENCE_NS) == SC_OK);
    CHECK(word_at(word) == 7 && sc_fence_value(9) == 8 && nop(0, 0) == 8);
    CHECK(sc_shutdown() == SC_OK);
    release(word);
}

static void many_commands(void) {
    enum { EACH = 300, COUNT = EACH * SC_FENCE_SLOTS };
    start(100);
    for (uint32_t i = 0; i < COUNT; i++) {
        int id;
        while ((id = nop(SIGNAL, i % SC_FENCE_SLOTS)) == SC_ERR_RING_FULL) sched_yield();
        CHECK(id == (uint16_t)i);
    }
    CHECK(sc_wait_fence(SC_FENCE_SLOTS - 1, EACH, PATIENCE_NS) == SC_OK);
    for (uint32_t fence = 0; fence < SC_FENCE_SLOTS; fence++) CHECK(sc_fence_value(fence) == EACH);
    CHECK(stats().commands_processed == COUNT && sc_pending() == 0);
    CHECK(sc_shutdown() == SC_OK);
}

static void timeouts(void) {
    start(0);
    CHECK(sc_wait_fence(3, 0, 1) == SC_OK);
    CHECK(sc_wait_fence(3, 1, 1) == SC_ERR_TIMEOUT);
    CHECK(nop(SIGNAL, 3) == 0 && sc_wait_fence(3, 1, 0) == SC_OK);
    uint64_t before = stats().kernel_uptime_ns;
    CHECK(sc_wait_fence(3, 2, 120000000) == SC_ERR_TIMEOUT && strstr(sc_error(), "at 1, not 2"));
    CHECK(stats().kernel_uptime_ns - before >= 120000000);
    CHECK(sc_shutdown() == SC_OK);
}

static void shutdown_opcode(void) {
    start(0);
    CHECK(nop(SIGNAL, 0) == 0 && sc_submit(SC_OP_SHUTDOWN, SIGNAL, 0, 0, 0, 0, 0) == 1);
    CHECK(nop(SIGNAL, 0) == SC_ERR_KERNEL_DEAD);
    CHECK(sc_wait_fence(0, 2, 0) == SC_OK && !sc_is_running());
    CHECK(sc_wait_fence(0, 3, 0) == SC_ERR_KERNEL_DEAD);
    CHECK(stats().commands_errors == 0 && sc_shutdown() == SC_OK);
}

static void shutdown_drains(void) {
    enum { LEN = 1 << 18 };
    start(16);
    uint64_t words = allocate(4 * LEN);
    uint32_t sent = 0;
    while (sc_submit(FILL, SC_FLAG_NONE, words, LEN, sent + 1, 0, 0) >= 0) sent++;
    CHECK(sent >= 16 && strstr(sc_error(), "full"));
    CHECK(sc_shutdown() == SC_OK && word_at(words + 4 * (LEN - 1)) == sent);
    release(words);
}

static void *wait_for_three(void *fence) { return (void *)(intptr_t)sc_wait_fence((uint32_t)(intptr_t)fence, 3, 0); }

static void other_threads(void) {
    pthread_t waiters[3];
    void *outcome;
    start(0);
    for (intptr_t i = 0; i < 3; i++) CHECK(pthread_create(&waiters[i], NULL, wait_for_three, (void *)i) == 0);
    usleep(20000);
    for (int i = 0; i < 3; i++) CHECK(nop(SIGNAL, 0) >= 0);
    CHECK(nop(SIGNAL, 1) >= 0);
    CHECK(pthread_join(waiters[0], &outcome) == 0 && (intptr_t)outcome == SC_OK);
    CHECK(sc_shutdown() == SC_OK);
    for (int i = 1; i < 3; i++) {
        CHECK(pthread_join(waiters[i], &outcome) == 0);
        CHECK((intptr_t)outcome == SC_ERR_KERNEL_DEAD || (intptr_t)outcome == SC_ERR_NOT_INITIALIZED);
    }
}

static void pinning(void) {
    cpu_set_t cores;
    CHECK(sc_init(0, 0, 1000000) == SC_OK && strstr(sc_error(), "core") && sc_shutdown() == SC_OK);
    int core = sched_getcpu();
    CHECK(sc_init(0, 0, core) == SC_OK && sc_launch(NULL) == SC_OK);
    CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0);
    CHECK(CPU_COUNT(&cores) == 1 && CPU_ISSET((size_t)core, &cores));
    complete(SC_OP_NOP, 0, 0, 0, 0);
    CHECK(sc_shutdown() == SC_OK);
}

/* On a GPU, each of these calls would wait for ever beside a kernel that never ends. */
static void beside_other_calls(void) {
    start(0);
    for (uint32_t round = 0; round < 20; round++) {
        uint64_t words = allocate(4 << 20);
        complete(FILL, words, 1024, round, 0);
        synchronize();
        CHECK(word_at(words + 4092) == round);
        complete(SC_OP_NOP, 0, 0, 0, 0);
        release(words);
    }
    CHECK(sc_shutdown() == SC_OK);
}

static void exit_while_running(void) {
    start(0);
    for (int i = 0; i < 1000; i++) CHECK(nop(SIGNAL, 0) == i);
}

static void forked_child(void) {
    int status;
    start(0);
    uint64_t word = allocate(4);
    complete(FILL, word, 1, 1, 0);
    if (fork() == 0) {
        CHECK(sc_submit(FILL, SIGNAL, word, 1, 2, 0, 0) == SC_ERR_KERNEL_DEAD && strstr(sc_error(), "fork"));
        CHECK(!sc_is_running() && sc_wait_fence(0, 2, 0) == SC_ERR_KERNEL_DEAD);
        CHECK(sc_shutdown() == SC_ERR_KERNEL_DEAD);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    complete(FILL, word, 1, 3, 0);
    CHECK(word_at(word) == 3 && stats().commands_processed == 2 && sc_shutdown() == SC_OK);
}

/* The CPU backend has no device to lose, and only starts again. */
static void device_reset(void) {
    for (uint32_t round = 0; round < 2; round++) {
        start(0);
        uint64_t word = allocate(4);
        complete(FILL, word, 1, round, 0);
        CHECK(word_at(word) == round);
        if (on_gpu) {
            CHECK(DRIVER("cuDevicePrimaryCtxReset_v2", (int))(0) == 0);
            CHECK(!sc_is_running() && sc_fence_value(0) == 1 && stats().commands_processed == 1);
            CHECK(nop(SIGNAL, 0) == SC_ERR_KERNEL_DEAD && strstr(sc_error(), "reset"));
        } else release(word);
        CHECK(sc_shutdown() == (on_gpu ? SC_ERR_KERNEL_DEAD : SC_OK));
    }
}

#define SCENARIO(name) \
    if (argc == 2 && strcmp(argv[1], #name) == 0) return name(), 0

int main(int argc, char **argv) {
    const char *backend = getenv("SENTINEL_BACKEND");
    on_gpu = backend && strcmp(backend, "cuda") == 0;
    SCENARIO(without_a_bus);
    SCENARIO(bad_settings);
    SCENARIO(stock_opcodes);
    SCENARIO(failures_are_counted);
    SCENARIO(submit_before_launch);
    SCENARIO(many_commands);
    SCENARIO(timeouts);
    SCENARIO(shutdown_opcode);
    SCENARIO(shutdown_drains);
    SCENARIO(other_threads);
    SCENARIO(pinning);
    SCENARIO(beside_other_calls);
    SCENARIO(exit_while_running);
    SCENARIO(forked_child);
    SCENARIO(device_reset);
    fputs("no such scenario\n", stderr);
    return 2;
}
