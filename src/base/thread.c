#include "base/thread.h"

#include "base/status.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S UINT64_C(1000000000)

static struct timespec to_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / NS_PER_S), .tv_nsec = (long)(ns % NS_PER_S)};
}

uint64_t mgi_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t mgi_after_ms(uint64_t instant, uint64_t ms)
{
    return ms > (UINT64_MAX - instant) / MGI_NS_PER_MS ? UINT64_MAX : instant + ms * MGI_NS_PER_MS;
}

uint64_t mgi_ms_until(uint64_t instant)
{
    const uint64_t now = mgi_now();
    return now < instant ? (instant - now - 1) / MGI_NS_PER_MS + 1 : 0;
}

void mgi_sleep(uint64_t ns)
{
    const struct timespec duration = to_timespec(ns);
    nanosleep(&duration, NULL);
}

void mgi_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

void mgi_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t instant)
{
    const struct timespec until = to_timespec(instant);
    pthread_cond_timedwait(cond, mutex, &until);
}

mgi_status_t mgi_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGPROF};
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof(faults) / sizeof(faults[0]); i++)
        sigdelset(&blocked, faults[i]);

    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0)
        return mgi_fail(MGI_ERR_SYSTEM, "cannot start the thread %s: %s; check `ulimit -u`", name,
                        strerror(error));
    pthread_setname_np(*thread, name);
    return MGI_OK;
}

/* From Linux 6.12, a short time slice lets a waking thread preempt. Older kernels ignore it. */
void mgi_thread_shorten_slice(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = MGI_NS_PER_MS / 10;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}
