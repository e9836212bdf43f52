/* Op markers for `trace`: name what a thread is doing, and its allocations are charged to that name.
 *
 *     trace_op_enter("decode");          C: pair each enter with a leave, on the same thread
 *     trace_op_leave();
 *     TRACE_OP("decode");                until the end of the enclosing block
 *     trace_op::Scope op("decode");      C++: the same
 *     trace_op_snapshot("epoch 3");      keep this moment in the recording
 *
 * Ops nest, and the innermost counts. A name is not copied: keep it alive until its op is left.
 * Copy this file into your project. There is nothing to link but pthreads, and nothing to set up.
 * With TRACE_OP_DISABLE defined, or anywhere but x86-64 Linux, the calls do nothing.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef TRACE_OP_H
#define TRACE_OP_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__linux__) && defined(__x86_64__) && defined(__LP64__) && !defined(TRACE_OP_DISABLE)

#include <pthread.h>

/* Names that end in an underscore are private. What the tracer reads is in docs/markers.md. */

enum { TRACE_OP_ENTER_ = 1, TRACE_OP_LEAVE_ = 2, TRACE_OP_SNAPSHOT_ = 3 };
enum { TRACE_OP_SLOTS_ = 32, TRACE_OP_BATCH_ = 128 };

/* Records are recycled and never freed, so the list can be walked at any moment. */
struct __attribute__((aligned(64))) trace_op_thread_ {
    struct trace_op_thread_ *next;
    uint32_t tid;   /* zero while unused */
    uint32_t depth; /* may exceed the slots */
    struct {
        const char *name;
        uint64_t length;
    } ops[TRACE_OP_SLOTS_];
};

/* A pthread key, since thread-local variables make dlopen fail or call malloc. */
struct trace_op_state_ {
    pthread_once_t once;
    pthread_key_t key;
    int has_key;
    int first_batch_taken;
    struct trace_op_thread_ first_batch[TRACE_OP_BATCH_];
};

/* One of each in a binary, however many of its files include this one. */
#ifdef __cplusplus
extern "C" {
#endif
extern __attribute__((visibility("hidden"))) struct trace_op_state_ trace_op_state_v1_;
extern __attribute__((visibility("hidden"))) struct trace_op_thread_ *trace_op_threads_v1_;
__attribute__((visibility("hidden"), nothrow)) void trace_op_probe_v1_(
    uint64_t event, uint64_t depth, const char *name, uint64_t length, struct trace_op_thread_ *thread);
__attribute__((weak)) struct trace_op_state_ trace_op_state_v1_;
#ifdef __cplusplus
}
#endif

/* The probe is a nop because the kernel emulates that instead of single-stepping it. The note's
 * offsets are fixed by the linker. `.ifndef` is for link-time optimisation, which joins files. */
__asm__(".ifndef trace_op_probe_v1_\n"
        ".pushsection .text.trace_op_probe_v1_,\"axG\",@progbits,trace_op_probe_v1_,comdat\n"
        ".weak trace_op_probe_v1_\n"
        ".hidden trace_op_probe_v1_\n"
        ".type trace_op_probe_v1_,@function\n"
        "trace_op_probe_v1_:\n"
        ".cfi_startproc\n"
        "nop\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size trace_op_probe_v1_,.-trace_op_probe_v1_\n"
        ".popsection\n"
        ".pushsection .bss.trace_op_threads_v1_,\"awG\",@nobits,trace_op_threads_v1_,comdat\n"
        ".weak trace_op_threads_v1_\n"
        ".hidden trace_op_threads_v1_\n"
        ".type trace_op_threads_v1_,@object\n"
        ".balign 8\n"
        "trace_op_threads_v1_:\n"
        ".zero 8\n"
        ".size trace_op_threads_v1_,8\n"
        ".popsection\n"
        ".pushsection .note.trace,\"a\",@note\n"
        ".balign 4\n"
        ".long 6, 16, 1\n"
        ".asciz \"trace\"\n"
        ".balign 4\n"
        ".quad trace_op_probe_v1_ - .\n"
        ".quad trace_op_threads_v1_ - .\n"
        ".popsection\n"
        ".endif\n");

/* The system calls are made directly: that leaves errno alone and needs no feature macro. */
static inline uint32_t trace_op_gettid_(void) {
    uint32_t result = 186;
    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11");
    return result;
}

/* Zeroed memory for a batch of records, or null. */
static inline struct trace_op_thread_ *trace_op_new_batch_(void) {
    if (!__atomic_exchange_n(&trace_op_state_v1_.first_batch_taken, 1, __ATOMIC_RELAXED)) {
        return trace_op_state_v1_.first_batch;
    } else {
        /* mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) */
        union { long number; struct trace_op_thread_ *batch; } result = {9};
        __asm__ volatile("{movq $0x22, %%r10; movq $-1, %%r8; xorl %%r9d, %%r9d"
                         "|mov r10, 0x22; mov r8, -1; xor r9d, r9d}; syscall"
                         : "+a"(result.number)
                         : "D"(0L), "S"(sizeof trace_op_state_v1_.first_batch), "d"(3L)
                         : "rcx", "r8", "r9", "r10", "r11", "memory");
        if (result.number < 0) result.number = 0;
        return result.batch;
    }
}

static inline void trace_op_pop_(struct trace_op_thread_ *thread) {
    uint32_t depth = thread->depth - 1;
    __atomic_store_n(&thread->depth, depth, __ATOMIC_RELEASE);
    if (depth < TRACE_OP_SLOTS_) {
        trace_op_probe_v1_(TRACE_OP_LEAVE_, depth, thread->ops[depth].name, thread->ops[depth].length, thread);
    } else {
        trace_op_probe_v1_(TRACE_OP_LEAVE_, depth, "", 0, thread);
    }
}

#ifdef __cplusplus
#define TRACE_OP_RECORD_(pointer) static_cast<trace_op_thread_ *>(pointer)
#else
#define TRACE_OP_RECORD_(pointer) (pointer)
#endif

/* The calling thread's record, if it has one. */
static inline struct trace_op_thread_ *trace_op_current_(void) {
    if (!__atomic_load_n(&trace_op_state_v1_.has_key, __ATOMIC_ACQUIRE)) return NULL;
    return TRACE_OP_RECORD_(pthread_getspecific(trace_op_state_v1_.key));
}

static inline void trace_op_on_thread_exit_(void *record) {
    struct trace_op_thread_ *thread = TRACE_OP_RECORD_(record);
    while (thread->depth) trace_op_pop_(thread);
    __atomic_store_n(&thread->tid, 0, __ATOMIC_RELEASE);
}

/* Only the forking thread lives on, under a new id and with its ops still open. */
static inline void trace_op_on_fork_(void) {
    struct trace_op_thread_ *own = trace_op_current_(), *thread;
    for (thread = trace_op_threads_v1_; thread; thread = thread->next) {
        if (thread != own && thread->tid) thread->tid = thread->depth = 0;
    }
    if (own) own->tid = trace_op_gettid_();
}

static inline void trace_op_start_(void) {
    if (pthread_key_create(&trace_op_state_v1_.key, trace_op_on_thread_exit_) != 0) return;
    pthread_atfork(NULL, NULL, trace_op_on_fork_);
    __atomic_store_n(&trace_op_state_v1_.has_key, 1, __ATOMIC_RELEASE);
}

/* After dlclose, a thread's exit must not call into the library. */
__attribute__((destructor(101))) static void trace_op_on_unload_(void) {
    if (__atomic_exchange_n(&trace_op_state_v1_.has_key, 0, __ATOMIC_ACQ_REL)) {
        pthread_key_delete(trace_op_state_v1_.key);
    }
}

/* Takes an unused record, or adds a batch to the list and takes its first. */
static inline struct trace_op_thread_ *trace_op_take_record_(uint32_t tid) {
    struct trace_op_thread_ *thread = __atomic_load_n(&trace_op_threads_v1_, __ATOMIC_ACQUIRE), *last;
    for (; thread; thread = thread->next) {
        uint32_t unused = 0;
        if (__atomic_load_n(&thread->tid, __ATOMIC_RELAXED)) continue;
        if (__atomic_compare_exchange_n(&thread->tid, &unused, tid, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            return thread;
        }
    }
    thread = trace_op_new_batch_();
    if (!thread) return NULL;
    thread->tid = tid;
    for (last = thread; last < thread + TRACE_OP_BATCH_ - 1; last++) last->next = last + 1;
    while (!__atomic_compare_exchange_n(&trace_op_threads_v1_, &last->next, thread, 0, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE)) {}
    return thread;
}

__attribute__((noinline, cold, unused)) static struct trace_op_thread_ *trace_op_register_(void) {
    struct trace_op_thread_ *thread;
    pthread_once(&trace_op_state_v1_.once, trace_op_start_);
    if (!__atomic_load_n(&trace_op_state_v1_.has_key, __ATOMIC_ACQUIRE)) return NULL;
    thread = trace_op_take_record_(trace_op_gettid_());
    if (thread && pthread_setspecific(trace_op_state_v1_.key, thread) != 0) {
        trace_op_on_thread_exit_(thread);
        return NULL;
    }
    return thread;
}

/* A probe cannot read a page that nobody has touched, as a string literal's may be. */
static inline void trace_op_touch_(const volatile char *text, size_t length) {
    if (length) {
        char first = text[0], last = text[length - 1];
        (void)first, (void)last;
    }
}

/* Enters an op whose name is `length` bytes, with no terminator needed. */
static inline void trace_op_enter_n(const char *name, size_t length) {
    struct trace_op_thread_ *thread = trace_op_current_();
    uint32_t depth;
    if (!thread && !(thread = trace_op_register_())) return;
    trace_op_touch_(name, length);
    depth = thread->depth;
    if (depth < TRACE_OP_SLOTS_) {
        thread->ops[depth].name = name;
        thread->ops[depth].length = length;
    }
    __atomic_store_n(&thread->depth, depth + 1, __ATOMIC_RELEASE);
    trace_op_probe_v1_(TRACE_OP_ENTER_, depth, name, length, thread);
}

/* Leaves the innermost op that this binary entered on this thread, if there is one. */
static inline void trace_op_leave(void) {
    struct trace_op_thread_ *thread = trace_op_current_();
    if (thread && thread->depth) trace_op_pop_(thread);
}

static inline void trace_op_snapshot_n(const char *label, size_t length) {
    struct trace_op_thread_ *thread = trace_op_current_();
    if (!thread && !(thread = trace_op_register_())) return;
    trace_op_touch_(label, length);
    trace_op_probe_v1_(TRACE_OP_SNAPSHOT_, thread->depth, label, length, thread);
}

#else

static inline void trace_op_enter_n(const char *name, size_t length) { (void)name, (void)length; }
static inline void trace_op_leave(void) {}
static inline void trace_op_snapshot_n(const char *label, size_t length) { (void)label, (void)length; }

#endif

static inline void trace_op_enter(const char *name) { trace_op_enter_n(name, name ? strlen(name) : 0); }
static inline void trace_op_snapshot(const char *label) { trace_op_snapshot_n(label, label ? strlen(label) : 0); }

#define TRACE_OP_JOIN_(left, right) left##right
#define TRACE_OP_LOCAL_(number) TRACE_OP_JOIN_(trace_op_scope_, number)

#ifdef __cplusplus

/* Or the dynamic linker might have one binary enter an op and another leave it. */
#ifdef __GNUC__
#define TRACE_OP_INLINE_ __attribute__((always_inline))
#else
#define TRACE_OP_INLINE_
#endif

namespace trace_op {

/* An op that lasts as long as this object, also when an exception passes. */
class Scope {
public:
    TRACE_OP_INLINE_ explicit Scope(const char *name) noexcept { trace_op_enter(name); }
    TRACE_OP_INLINE_ Scope(const char *name, size_t length) noexcept { trace_op_enter_n(name, length); }
    TRACE_OP_INLINE_ ~Scope() { trace_op_leave(); }
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
};

} // namespace trace_op

#define TRACE_OP(name) ::trace_op::Scope TRACE_OP_LOCAL_(__COUNTER__)(name)

#elif defined(__GNUC__)

static inline void trace_op_end_scope_(const char *scope) { (void)scope, trace_op_leave(); }

/* Left by any way out of the block but longjmp. */
#define TRACE_OP(name) \
    __attribute__((cleanup(trace_op_end_scope_), unused)) const char TRACE_OP_LOCAL_(__COUNTER__) = \
        (trace_op_enter(name), 0)

#endif

#endif
