/* A pass on a CPU endpoint. Rows go from their columns to the rings in pieces that stay in cache.
 */
#include "ops/pass.h"

#include "channel/port.h"
#include "ops/work/depart.h"
#include "ops/work/output.h"

#include <stdlib.h>

#define PIECE_ROWS 128U
#define PIECES_PER_POLL 8
#define RECORDS_BYTES 65536U

typedef struct worker {
    mgi_port_t *port;
    const mgi_job_t *job;
    uint64_t done;
    uint32_t stride; /* Of `words`. */
    uint64_t *words;
    char *records;

    size_t count;
    mgi_row_t rows[PIECE_ROWS];
    uint64_t indexes[PIECE_ROWS];
    int to[PIECE_ROWS];
    mgi_span_t spans[PIECE_ROWS];
    size_t sent, packed;
} worker_t;

static void put_out(const mgi_job_t *job, const mgi_row_t *row, const uint64_t *match)
{
    const uint64_t position = job->counters->rows++;
    for (uint32_t i = 0; i < job->output_count; i++)
        mgi_output_write(job, MGI_JOB_PART(job, const mgi_output_t, outputs) + i, row, match,
                         position, true);
}

static void take(const mgi_job_t *job, const mgi_row_t *rows, size_t count)
{
    uint64_t hashes[PIECE_ROWS] = {0};
    for (size_t i = 0; i < count && mgi_job_has_keys(job, job->sink); i++) {
        hashes[i] = mgi_row_hash(job, &rows[i]);
        mgi_table_prefetch(&job->table, hashes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const uint64_t *match = NULL;
        if (job->sink == MGI_SINK_COLUMNS)
            put_out(job, &rows[i], NULL);
        else if (job->sink == MGI_SINK_GROUP)
            mgi_group_add(job, &rows[i], hashes[i], MGI_ADDED_TO_TABLE, job->merges);
        else if (job->sink == MGI_SINK_BUILD)
            mgi_table_build(job, &rows[i], hashes[i]);
        else if (job->sink == MGI_SINK_BYTES)
            mgi_row_land(job, &rows[i], true);
        else
            for (bool has = mgi_probe_begins(job, &rows[i], hashes[i], &match); has;
                 has = mgi_probe_goes_on(job, &match))
                put_out(job, &rows[i], match);
    }
}

static void read_columns(worker_t *worker)
{
    const mgi_job_t *job = worker->job;
    const uint32_t pieces = job->plain_words ? job->plain_words : job->piece_count;
    if (!job->plain_words)
        memset(worker->words, 0, worker->count * worker->stride * sizeof(uint64_t));
    for (uint32_t p = 0; p < pieces; p++) {
        const mgi_piece_t piece = MGI_JOB_PART(job, const mgi_piece_t, pieces)[p];
        uint64_t *into = worker->words + piece.word;
        for (size_t i = 0; i < worker->count && job->plain_words; i++)
            into[i * worker->stride] =
                mgi_value_at(piece.values, piece.bits, piece.offset + worker->indexes[i]);
        for (size_t i = 0; i < worker->count && !job->plain_words; i++)
            into[i * worker->stride] |= mgi_piece_read(job, &piece, worker->indexes[i])
                                        << piece.shift;
    }
}

static void fetch(worker_t *worker)
{
    const mgi_job_t *job = worker->job;
    const uint64_t end = job->first + mgi_lesser(worker->done + PIECE_ROWS, job->count);
    worker->count = worker->sent = worker->packed = 0;
    for (uint64_t index = job->first + worker->done; index < end; index++) {
        mgi_row_t row;
        if (!mgi_job_fetch(job, index, &row))
            continue;
        uint64_t *words = worker->words + worker->count * worker->stride;
        if (row.words)
            memcpy(words, row.words, job->form.words * sizeof(uint64_t));
        worker->rows[worker->count] = (mgi_row_t){words, mgi_row_base(&row)};
        worker->indexes[worker->count++] = index;
    }
    if (job->source == MGI_SOURCE_COLUMNS)
        read_columns(worker);
    worker->done += (uint64_t)PIECE_ROWS * job->skip;
}

/* The port is slow for rows that go nowhere. Rows of a fixed size are sent from `words`. */
static void drop_unsent(worker_t *worker)
{
    const size_t stride = worker->stride;
    size_t count = 0;
    for (size_t i = 0; i < worker->count; i++) {
        if (worker->to[i] == MGI_NOWHERE)
            continue;
        for (size_t word = 0; worker->job->row_bytes && word < stride; word++)
            worker->words[count * stride + word] = worker->words[i * stride + word];
        worker->rows[count] = worker->rows[i];
        worker->to[count++] = worker->to[i];
    }
    worker->count = count;
}

static void depart(worker_t *worker)
{
    const mgi_job_t *job = worker->job;
    mgi_row_t kept[PIECE_ROWS];
    size_t kept_count = 0;
    for (size_t i = 0; i < worker->count; i++) {
        const int to = mgi_row_depart(job, &worker->rows[i], worker->indexes[i], job->sink);
        const bool sets_aside = job->sink == MGI_SINK_SET_ASIDE;
        if (sets_aside && to != MGI_NOWHERE)
            mgi_row_set_aside(job, &worker->rows[i], to);
        kept[kept_count] = worker->rows[i];
        kept_count += !sets_aside && to == job->endpoint;
        worker->to[i] = sets_aside || to == job->endpoint ? MGI_NOWHERE : to;
    }
    take(job, kept, kept_count);
    drop_unsent(worker);
    worker->packed = job->row_bytes ? worker->count : 0;
}

static void pack(worker_t *worker)
{
    for (size_t used = 0; worker->packed < worker->count && used < RECORDS_BYTES;
         worker->packed++) {
        const size_t i = worker->packed;
        worker->spans[i] =
            (mgi_span_t){worker->records + used, mgi_record_bytes(worker->job, &worker->rows[i])};
        mgi_row_pack(worker->job, &worker->rows[i], (uint64_t *)(worker->records + used), true);
        used += worker->spans[i].bytes;
    }
}

/* MGI_END once every row is sent. */
static mgi_status_t send_piece(worker_t *worker)
{
    if (worker->sent == worker->count) {
        if (worker->done >= worker->job->count)
            return MGI_END;
        fetch(worker);
        depart(worker);
        mgi_port_moved(worker->port);
        if (!worker->count)
            return MGI_OK;
    }
    if (worker->sent == worker->packed)
        pack(worker);
    const void *rows = worker->job->row_bytes
                           ? (const void *)(worker->words + worker->sent * worker->stride)
                           : worker->spans + worker->sent;
    size_t taken = 0;
    const mgi_status_t status = mgi_port_try_send(worker->port, rows, worker->to + worker->sent,
                                                  worker->packed - worker->sent, &taken);
    worker->sent += taken;
    return status;
}

static mgi_status_t consume_all(const worker_t *worker)
{
    const mgi_batch_t *batch = NULL;
    mgi_status_t status;
    while ((status = mgi_port_receive(worker->port, &batch)) == MGI_OK) {
        for (size_t done = 0; done < batch->count; done += PIECE_ROWS) {
            mgi_row_t rows[PIECE_ROWS];
            const size_t count = mgi_lesser(batch->count - done, PIECE_ROWS);
            for (size_t i = 0; i < count; i++)
                rows[i] = mgi_record_row(mgi_batch_row(batch, done + i).data);
            take(worker->job, rows, count);
        }
    }
    return status;
}

static void work(worker_t *worker)
{
    for (mgi_status_t status = MGI_OK; status != MGI_END;) {
        status = MGI_OK;
        for (int piece = 0; piece < PIECES_PER_POLL && status == MGI_OK; piece++)
            status = send_piece(worker);
        if (status < 0 || consume_all(worker) < 0)
            return;
    }
    mgi_status_t status = mgi_port_finish(worker->port) < 0 ? MGI_FAILED : MGI_AGAIN;
    while (status == MGI_AGAIN)
        status = consume_all(worker);
    if (status == MGI_END)
        mgi_cache_spill(worker->job, 0, 1);
}

void mgi_pass_on_cpu(mgi_port_t *port, void *context)
{
    const mgi_crew_t *crew = context;
    const mgi_job_t *job = mgi_pass_job(crew, mgi_port_endpoint(port) - crew->desks->endpoint);
    worker_t worker = {port, job, .stride = job->row_bytes ? job->row_bytes / 8 : job->form.words};
    worker.words = calloc((size_t)PIECE_ROWS * worker.stride, sizeof(uint64_t));
    worker.records = malloc(job->row_bytes ? 1 : RECORDS_BYTES + MGI_MAX_RECORD_BYTES);
    if (worker.words && worker.records)
        work(&worker);
    else
        mgi_port_fail(port, "there is no host memory to pack rows in");
    free(worker.words);
    free(worker.records);
}
