#include "device/admission.h"

#include "base/status.h"

#include <pthread.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mgi_reservation_t *oldest;

static bool run_in_order(const mgi_reservation_t *a, const mgi_reservation_t *b)
{
    return a->gpu == b->gpu &&
           (a->stream.id == b->stream.id || (a->stream.is_legacy && b->stream.joins_legacy) ||
            (b->stream.is_legacy && a->stream.joins_legacy));
}

static void unlink_reservation(mgi_reservation_t *reservation)
{
    for (mgi_reservation_t **link = &oldest; *link; link = &(*link)->next) {
        if (*link == reservation) {
            *link = reservation->next;
            return;
        }
    }
}

static void drop_ended(const mgi_gpu_ops_t *ops)
{
    for (mgi_reservation_t *reservation = oldest; reservation; reservation = reservation->next) {
        if (!reservation->event || ops->enter(reservation->gpu) != MGI_OK)
            continue;
        if (ops->query_event(reservation->event) != MGI_AGAIN)
            unlink_reservation(reservation);
        ops->leave();
    }
}

/* Whether `reservation` would queue behind a grid that needs the reservation's own transfer. */
static bool waits_for_itself(const mgi_reservation_t *reservation)
{
    for (mgi_reservation_t *other = oldest; other; other = other->next)
        other->waited_for = false;

    for (bool grew = true; grew;) {
        grew = false;
        for (mgi_reservation_t *other = oldest; other; other = other->next) {
            /* A grid waits for those before it on its stream, and for all of its transfer. */
            bool needed = false;
            bool after_other = false;
            for (const mgi_reservation_t *waiter = oldest; waiter && !needed;
                 waiter = waiter->next) {
                const bool behind = after_other && run_in_order(waiter, other);
                needed = waiter->waited_for ? behind || waiter->transfer == other->transfer
                                            : waiter == reservation && behind;
                after_other |= waiter == other;
            }
            grew |= needed && !other->waited_for;
            other->waited_for |= needed;
        }
    }
    return reservation->waited_for;
}

/* Whether two grids may need their SMs at the same time. */
static bool may_overlap(const mgi_reservation_t *a, const mgi_reservation_t *b)
{
    const bool take_turns = a->is_resumable && b->is_resumable && a->transfer != b->transfer;
    return a == b || (a->gpu == b->gpu && !run_in_order(a, b) && !take_turns);
}

/*
 * The SMs that `subject` needs in the worst case, among the grids that may run beside
 * `reservation`. The GPU spreads blocks over all SMs, and one block of another footprint can keep
 * an SM from taking any of the subject's.
 */
static uint64_t sms_needed(const mgi_reservation_t *reservation, const mgi_reservation_t *subject)
{
    uint64_t matching = 0;
    uint64_t foreign = 0;
    for (const mgi_reservation_t *other = oldest; other; other = other->next) {
        if (!may_overlap(reservation, other))
            continue;
        if (memcmp(&other->footprint, &subject->footprint, sizeof(other->footprint)) == 0)
            matching += other->blocks;
        else
            foreign += other->blocks;
    }
    return (matching + subject->footprint.per_sm - 1) / subject->footprint.per_sm + foreign;
}

static mgi_status_t check_room(const mgi_reservation_t *reservation)
{
    uint64_t needed = 0;
    bool shared = false;
    for (const mgi_reservation_t *subject = oldest; subject; subject = subject->next) {
        if (!may_overlap(reservation, subject))
            continue;
        const uint64_t sms = sms_needed(reservation, subject);
        needed = sms > needed ? sms : needed;
        shared |= subject->transfer != reservation->transfer;
    }
    if (needed <= reservation->gpu_sms)
        return MGI_OK;
    return mgi_fail(MGI_AGAIN,
                    "GPU %d has %u SMs, and the grids that would run on it together need %llu to "
                    "be sure of being resident; lower sms%s",
                    reservation->gpu, reservation->gpu_sms, (unsigned long long)needed,
                    shared ? " in this transfer and the one that is running, wait for that one, "
                             "or queue both on one stream"
                           : "");
}

mgi_status_t mgi_admission_admit(const mgi_gpu_ops_t *ops, mgi_reservation_t *const *reservations,
                                 size_t count)
{
    pthread_mutex_lock(&lock);
    drop_ended(ops);

    mgi_reservation_t **end = &oldest;
    while (*end)
        end = &(*end)->next;
    mgi_reservation_t **tail = end;
    for (size_t i = 0; i < count; i++) {
        reservations[i]->next = NULL;
        reservations[i]->event = NULL;
        *tail = reservations[i];
        tail = &reservations[i]->next;
    }

    mgi_status_t status = MGI_OK;
    for (size_t i = 0; i < count && status == MGI_OK; i++) {
        if (waits_for_itself(reservations[i]))
            status = mgi_fail(MGI_ERR_REFUSED,
                              "on GPU %d the kernel would queue behind one that waits for it; give "
                              "each kernel of a transfer its own non-blocking stream, and launch "
                              "transfers in the same order on every GPU",
                              reservations[i]->gpu);
    }
    for (size_t i = 0; i < count && status == MGI_OK; i++)
        status = check_room(reservations[i]);
    if (status != MGI_OK)
        *end = NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

void mgi_admission_set_event(mgi_reservation_t *reservation, void *event)
{
    pthread_mutex_lock(&lock);
    reservation->event = event;
    pthread_mutex_unlock(&lock);
}

void mgi_admission_retire(mgi_reservation_t *reservation)
{
    pthread_mutex_lock(&lock);
    unlink_reservation(reservation);
    pthread_mutex_unlock(&lock);
}

void mgi_admission_when_idle(void (*work)(void *context), void *context)
{
    pthread_mutex_lock(&lock);
    if (!oldest)
        work(context);
    pthread_mutex_unlock(&lock);
}
