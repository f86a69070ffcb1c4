#include "ops/read_guard.h"

#include "base/fork.h"
#include "base/thread.h"

#define NAP_NS 100000U

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mgi_read_guard_t *records;
static uint64_t last_number;

static void forget_guards(void)
{
    pthread_mutex_init(&lock, NULL);
    records = NULL;
}

MGI_AFTER_FORK(forget_guards);

static bool has_record(uint64_t number, bool is_reader)
{
    const mgi_read_guard_t *record = records;
    while (record && (record->number != number || record->is_reader != is_reader))
        record = record->next;
    return record;
}

static void remove_record(const mgi_read_guard_t *record)
{
    mgi_read_guard_t **link = &records;
    while (*link && *link != record)
        link = &(*link)->next;
    if (*link)
        *link = record->next;
}

void mgi_read_guard_open(mgi_read_guard_t *guard)
{
    pthread_mutex_lock(&lock);
    *guard = (mgi_read_guard_t){records, ++last_number, false};
    records = guard;
    pthread_mutex_unlock(&lock);
}

void mgi_read_guard_close(mgi_read_guard_t *guard, uint64_t timeout_ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    pthread_mutex_lock(&lock);
    remove_record(guard);
    while (has_record(guard->number, true) && mgi_now() < deadline) {
        pthread_mutex_unlock(&lock);
        mgi_sleep(NAP_NS);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}

bool mgi_read_guard_acquire(mgi_read_guard_t *reader, uint64_t number)
{
    pthread_mutex_lock(&lock);
    const bool is_open = has_record(number, false);
    if (is_open && !reader->is_reader) {
        *reader = (mgi_read_guard_t){records, number, true};
        records = reader;
    }
    pthread_mutex_unlock(&lock);
    return is_open;
}

void mgi_read_guard_release(mgi_read_guard_t *reader)
{
    if (!reader->is_reader)
        return;
    pthread_mutex_lock(&lock);
    remove_record(reader);
    reader->is_reader = false;
    pthread_mutex_unlock(&lock);
}
