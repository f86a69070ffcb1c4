#include "base/log.h"

#include "base/fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

/* Held while the callback runs, so that its calls never overlap, and none outlasts its removal. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static mgi_log_callback_t callback;
static void *callback_context;

static atomic_int chosen_level;
static atomic_int setting_level;
static atomic_bool has_callback;

/* The mutex's owner may not exist in a forked child. */
static void reset_mutex(void)
{
    pthread_mutex_init(&mutex, NULL);
}

MGI_AFTER_FORK(reset_mutex);

mgi_status_t mgi_log_set(mgi_log_level_t level, mgi_log_callback_t function, void *context)
{
    if ((unsigned)level > MGI_LOG_DEBUG)
        return mgi_fail(MGI_ERR_INVALID, "level is %d; it must be an mgi_log_level_t", (int)level);
    pthread_mutex_lock(&mutex);
    callback = function;
    callback_context = context;
    has_callback = function != NULL;
    chosen_level = (int)level;
    pthread_mutex_unlock(&mutex);
    return MGI_OK;
}

void mgi_log_apply_setting(mgi_log_level_t level)
{
    setting_level = (int)level;
}

bool mgi_log_wants(mgi_log_level_t level)
{
    int limit = atomic_load_explicit(&chosen_level, memory_order_relaxed);
    if (limit == MGI_LOG_DEFAULT)
        limit = atomic_load_explicit(&setting_level, memory_order_relaxed);
    if (limit == MGI_LOG_DEFAULT)
        limit = has_callback ? MGI_LOG_WARN : MGI_LOG_OFF;
    return (int)level <= limit;
}

void mgi_log_write(mgi_log_level_t level, const char *format, ...)
{
    static const char *const names[] = {
        [MGI_LOG_WARN] = "warning", [MGI_LOG_INFO] = "info", [MGI_LOG_DEBUG] = "debug"};
    const int saved_errno = errno;
    mgi_text_t text;
    mgi_text_clear(&text);
    va_list arguments;
    va_start(arguments, format);
    mgi_text_add_list(&text, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&mutex);
    if (callback)
        callback(callback_context, level, text.data);
    else
        fprintf(stderr, "mgi[%ld]: %s: %s\n", (long)getpid(), names[level], text.data);
    pthread_mutex_unlock(&mutex);
    errno = saved_errno;
}
