#include "base/cancel.h"

#include "base/numbers.h"
#include "base/status.h"

static _Thread_local mgi_cancel_t *current;

void mgi_cancel_enter(mgi_cancel_t *cancel)
{
    cancel->poll_at = cancel->hook.is_cancelled ? mgi_after_ms(mgi_now(), MGI_CANCEL_MS) : 0;
    cancel->outer = current;
    current = cancel;
}

void mgi_cancel_leave(const mgi_cancel_t *cancel)
{
    current = cancel->outer;
}

mgi_status_t mgi_cancel_check_under(pthread_mutex_t *mutex)
{
    mgi_cancel_t *cancel = current;
    if (!cancel)
        return MGI_OK;
    if (!cancel->is_set && cancel->poll_at && mgi_now() >= cancel->poll_at) {
        if (mutex)
            pthread_mutex_unlock(mutex);
        if (cancel->hook.is_cancelled(cancel->hook.context))
            cancel->is_set = true;
        if (mutex)
            pthread_mutex_lock(mutex);
        cancel->poll_at = mgi_after_ms(mgi_now(), MGI_CANCEL_MS);
    }
    return cancel->is_set ? mgi_fail(MGI_ERR_CANCELLED, "the call was cancelled") : MGI_OK;
}

mgi_status_t mgi_cancel_check(void)
{
    return mgi_cancel_check_under(NULL);
}

void mgi_cancel_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline)
{
    mgi_cond_wait_until(cond, mutex, mgi_min(deadline, mgi_after_ms(mgi_now(), MGI_CANCEL_MS)));
}
