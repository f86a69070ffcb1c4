/* A scenario on a CPU endpoint. */
#include "harness.h"

#include "base/thread.h"

#define PIECE_ROWS 300

typedef struct runner {
    mgi_port_t *port;
    rig_t *rig;
    const scenario_t *scenario;
    int endpoint;
    size_t stride;
    uint64_t first, next; /* Of the rows in `piece`. */
    char *piece;
} runner_t;

static bool quirk_is(const runner_t *self, quirk_t quirk)
{
    return has_quirk(self->scenario, self->endpoint, quirk);
}

static mgi_status_t produce(void *context, const void **rows, size_t *count)
{
    runner_t *self = context;
    const uint64_t total = scenario_rows(self->scenario, self->endpoint);
    self->first = self->next;
    for (*count = 0; *count < PIECE_ROWS && self->next < total; ++*count, self->next++) {
        const mgi_span_t row = scenario_row(self->scenario, noise, self->endpoint, self->next);
        memcpy(self->piece + *count * self->stride, self->scenario->row_bytes ? row.data : &row,
               self->stride);
        if (is_quirky_row(self->scenario, self->endpoint, self->next, QUIRK_RAISES))
            mgi_port_fail(self->port, "raised error 42");
    }
    *rows = self->piece;
    return self->next == total ? MGI_END : MGI_OK;
}

static void route(void *context, const void *rows, size_t count, int *to)
{
    const runner_t *self = context;
    const uint64_t first = self->first + (size_t)((const char *)rows - self->piece) / self->stride;
    uint64_t keys[PIECE_ROWS] = {0};
    for (size_t i = 0; i < count; i++)
        keys[i] = scenario_key(self->scenario, self->endpoint, first + i);
    mgi_port_route(self->port, keys, sizeof(keys[0]), count, to);
    for (size_t i = 0; i < count; i++)
        to[i] = scenario_route(self->scenario, self->endpoint, first + i, to[i]);
}

static void consume(void *context, const mgi_batch_t *batch)
{
    const runner_t *self = context;
    __atomic_store_n(&self->rig->heard, 1, __ATOMIC_RELAXED);
    if (quirk_is(self, QUIRK_SLOW))
        mgi_sleep(200000);
    for (size_t i = 0; i < batch->count; i++)
        digest_add(&self->rig->received[self->endpoint], mgi_batch_row(batch, i), batch->source);
}

static mgi_status_t consume_arrived(runner_t *self)
{
    const mgi_batch_t *batch;
    mgi_status_t status = MGI_AGAIN;
    while (!quirk_is(self, QUIRK_DEAF) && (status = mgi_port_receive(self->port, &batch)) == MGI_OK)
        consume(self, batch);
    return status;
}

static bool send_all(runner_t *self)
{
    for (mgi_status_t source = MGI_OK; source != MGI_END;) {
        const void *rows;
        size_t count;
        int to[PIECE_ROWS];
        source = produce(self, &rows, &count);
        route(self, rows, count, to);
        for (size_t done = 0, taken; done < count; done += taken) {
            if (mgi_port_try_send(self->port, self->piece + done * self->stride, to + done,
                                  count - done, &taken) < 0 ||
                (self->scenario->flushes && mgi_port_flush(self->port) < 0) ||
                consume_arrived(self) < 0)
                return false;
        }
    }
    return true;
}

static void run_low_level(runner_t *self)
{
    for (int ms = 0; quirk_is(self, QUIRK_BUSY_POLLING) && ms < self->scenario->quirk_value; ms++) {
        sleep_ms(1);
        consume_arrived(self);
    }
    if (!send_all(self) || quirk_is(self, QUIRK_LEAVES_EARLY))
        return;
    if (!quirk_is(self, QUIRK_NEVER_FINISHES))
        mgi_port_finish(self->port);
    if (quirk_is(self, QUIRK_SENDS_AFTER_FINISH)) {
        size_t taken;
        mgi_port_try_send(self->port, self->piece, &self->endpoint, 1, &taken);
    }
    while (consume_arrived(self) == MGI_AGAIN) {
    }
}

void cpu_kernel(mgi_port_t *port, void *context)
{
    rig_t *rig = context;
    const scenario_t *scenario = &rig->scenario;
    runner_t self = {.port = port,
                     .rig = rig,
                     .scenario = scenario,
                     .endpoint = mgi_port_endpoint(port),
                     .stride = scenario->row_bytes ? scenario->row_bytes : sizeof(mgi_span_t)};
    self.piece = malloc(PIECE_ROWS * self.stride);
    if (!self.piece)
        return;
    if (quirk_is(&self, QUIRK_BUSY_FIRST))
        sleep_ms((unsigned)scenario->quirk_value);

    const mgi_exchange_t exchange = {sizeof(exchange), &self, produce, route, consume};
    if (scenario->low_level)
        run_low_level(&self);
    else
        mgi_port_exchange(port, &exchange);
    free(self.piece);
}
