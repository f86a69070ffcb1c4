/* Cancelling an operator, and checking for a cancellation or a time-out. */
#include "ops/context.h"

#include "base/thread.h"

#include <inttypes.h>

void mgi_context_cancel(mgi_context_t *context)
{
    pthread_mutex_lock(&context->lock);
    context->cancel.is_set = true;
    if (context->transfer)
        mgi_transfer_cancel(context->transfer);
    pthread_mutex_unlock(&context->lock);
    mgi_signal_raise(&context->events.driver_signal);
}

/* Only the calling thread runs the application's hook. */
mgi_status_t mgi_context_check_cancelled(const mgi_context_t *context)
{
    MGI_TRY(mgi_cancel_check());
    return context->cancel.is_set ? mgi_fail(MGI_ERR_CANCELLED, "the call was cancelled") : MGI_OK;
}

mgi_status_t mgi_context_check(const mgi_context_t *context)
{
    MGI_TRY(mgi_context_check_cancelled(context));
    return mgi_now() < context->collective.deadline
               ? MGI_OK
               : mgi_fail(MGI_ERR_TIMEOUT,
                          "%s did not end within %" PRIu64
                          " ms; raise timeout_ms or MGI_TIMEOUT_MS",
                          context->call, context->options.timeout_ms);
}
