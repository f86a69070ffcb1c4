#include "base/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Linux allocates the lowest free number, and by default allows no process more than this. */
#define MAX_DESCRIPTORS (1 << 20)

/* Guards the variables below. fork() takes it too. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t open_bits[MAX_DESCRIPTORS / 64];
static int highest = -1;
static mgi_text_t last_shortage;
static _Atomic uint64_t shortages;

void mgi_descriptor_begin(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&lock);
}

int mgi_descriptor_end(int descriptor)
{
    if (descriptor >= 0 && descriptor < MAX_DESCRIPTORS) {
        open_bits[descriptor / 64] |= UINT64_C(1) << descriptor % 64;
        highest = descriptor > highest ? descriptor : highest;
    }
    unlock();
    return descriptor;
}

void mgi_close(int *descriptor)
{
    if (*descriptor < 0)
        return;
    const int saved_errno = errno;
    mgi_descriptor_begin();
    if (*descriptor < MAX_DESCRIPTORS)
        open_bits[*descriptor / 64] &= ~(UINT64_C(1) << *descriptor % 64);
    close(*descriptor);
    unlock();
    *descriptor = -1;
    errno = saved_errno;
}

static void close_all_in_child(void)
{
    for (; highest >= 0; highest--) {
        if (open_bits[highest / 64] >> highest % 64 & 1)
            close(highest);
        open_bits[highest / 64] &= ~(UINT64_C(1) << highest % 64);
    }
    unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(mgi_descriptor_begin, unlock, close_all_in_child);
}

/* ---- Running out of descriptors ------------------------------------------------------------- */

static uint64_t descriptor_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/* ETOOMANYREFS: the limit also applies to the descriptors that a user has in flight on sockets. */
bool mgi_is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ETOOMANYREFS;
}

mgi_status_t mgi_descriptor_failure(int error)
{
    if (!mgi_is_shortage(error))
        return mgi_fail(MGI_ERR_SYSTEM, "cannot open a descriptor: %s", strerror(error));
    if (error == ENFILE)
        mgi_set_error("the system has run out of file descriptors; raise the sysctl fs.file-max");
    else
        mgi_set_error("process %ld has run out of file descriptors, with `ulimit -n` at %" PRIu64
                      "; raise that limit",
                      (long)getpid(), descriptor_limit());
    return mgi_shortage_record();
}

/* Counts the open descriptors. Probing by opening more would take them from other threads. */
mgi_status_t mgi_descriptors_require(uint64_t count)
{
    const uint64_t limit = descriptor_limit();
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return mgi_is_shortage(errno) ? mgi_descriptor_failure(errno) : MGI_OK;
    uint64_t needed = count;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const uint64_t number = strtoull(entry->d_name, NULL, 10);
        needed += *entry->d_name != '.' && number < limit && number != (uint64_t)dirfd(folder);
    }
    closedir(folder);
    return needed <= limit ? MGI_OK : mgi_descriptor_failure(EMFILE);
}

uint64_t mgi_shortage_count(void)
{
    return shortages;
}

mgi_status_t mgi_shortage_check(uint64_t earlier_count)
{
    if (shortages == earlier_count)
        return MGI_OK;
    pthread_mutex_lock(&lock);
    mgi_error_restore(&last_shortage);
    unlock();
    return MGI_ERR_SYSTEM;
}

mgi_status_t mgi_shortage_record(void)
{
    pthread_mutex_lock(&lock);
    mgi_error_save(&last_shortage);
    shortages++;
    unlock();
    return MGI_ERR_SYSTEM;
}
