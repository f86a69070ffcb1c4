/*
 * `mgi shuffle`: sends a table of any size through one channel in fixed memory, one chunk per
 * transfer. Every process reads the whole table, sends its share, and verifies what it receives
 * against its own copy.
 */
#include "command.h"

#include "agree.h"
#include "cells.h"
#include "dialect.h"
#include "outputs.h"
#include "parts.h"
#include "tbl.h"
#include "work/print.h"
#include "work/world.h"

#include <inttypes.h>
#include <stdlib.h>

/* Every endpoint has room for a whole chunk, since all rows may have the same key. */
#define CHUNK_BYTES (UINT32_C(16) << 20)
#define DISCARD_MS 500
#define MAX_LINES (CHUNK_BYTES / line_record_bytes(1))

typedef struct shuffle {
    const arguments_t *arguments;
    tbl_reader_t reader;
    world_t world;
    shuffle_job_t job;

    char *chunk;
    uint32_t *offsets;      /* Of each line in the chunk, and of its end. */
    uint32_t *prefix_bytes; /* The length of each line's key prefix. */
    uint32_t count;
    char *returned;          /* An endpoint's inbox, on the host. */
    const line_t **in_order; /* The inbox's lines, by number. */
    bool *arrived;

    uint64_t part_rows[MGI_MAX_ENDPOINTS];
    uint64_t part_bytes[MGI_MAX_ENDPOINTS];
    double exchange_seconds;
} shuffle_t;

static bool allocate(shuffle_t *self)
{
    self->chunk = malloc(CHUNK_BYTES);
    self->returned = malloc(CHUNK_BYTES);
    self->offsets = calloc(MAX_LINES + 1, sizeof(uint32_t));
    self->prefix_bytes = calloc(MAX_LINES, sizeof(uint32_t));
    self->in_order = calloc(MAX_LINES, sizeof(line_t *));
    self->arrived = calloc(MAX_LINES, sizeof(bool));
    if (!self->chunk || !self->returned || !self->offsets || !self->prefix_bytes ||
        !self->in_order || !self->arrived)
        return print_failure("there is no host memory for a chunk of the table");

    const backend_t *backend = self->world.backend;
    const size_t max_lines = MAX_LINES / (size_t)self->world.size + 1;
    for (int endpoint = 0; endpoint < self->world.count; endpoint++) {
        const int device = self->world.devices[endpoint];
        line_buffers_t *buffers = &self->job.line_buffers[endpoint];
        buffers->lines = backend->allocate(device, CHUNK_BYTES);
        buffers->offsets = backend->allocate(device, max_lines * sizeof(uint32_t));
        buffers->inbox = backend->allocate(device, CHUNK_BYTES);
        buffers->inbox_bytes = CHUNK_BYTES;
        buffers->inbox_used = backend->allocate(device, sizeof(uint32_t));
        if (!buffers->lines || !buffers->offsets || !buffers->inbox || !buffers->inbox_used)
            return false;
    }
    return true;
}

static void release(shuffle_t *self)
{
    for (int endpoint = 0; endpoint < self->world.count; endpoint++) {
        const line_buffers_t *buffers = &self->job.line_buffers[endpoint];
        self->world.backend->release(buffers->lines);
        self->world.backend->release(buffers->offsets);
        self->world.backend->release(buffers->inbox);
        self->world.backend->release(buffers->inbox_used);
    }
    free(self->chunk);
    free(self->returned);
    free(self->offsets);
    free(self->prefix_bytes);
    free((void *)self->in_order);
    free(self->arrived);
}

/*
 * Endpoints hash the bytes between two bars. If padding, quotes or another separator make those
 * differ from the key, the line gets a prefix of bars, with the bare key in the key's field.
 */
static bool write_key_prefix(const shuffle_t *self, mgi_span_t row, char *prefix, uint32_t *bytes)
{
    const tbl_reader_t *reader = &self->reader;
    const uint32_t field = self->job.key_field;
    const cell_t cell = cell_at(row, reader->separator, field, reader->has_quotes);
    *bytes = 0;
    if (reader->separator == '|' && !reader->has_quotes && !cell.before && !cell.after)
        return true;
    const mgi_span_t key = cell_value(&cell, reader->scratch);
    if (field + key.bytes + row.bytes > LONGEST_LINE)
        return print_failure("%s:%" PRIu64
                             ": the row and a copy of its key are longer than %zu bytes, "
                             "the most that one record carries",
                             reader->path, reader->line, LONGEST_LINE);
    *bytes = field + (uint32_t)key.bytes;
    memset(prefix, '|', *bytes);
    for (size_t i = 0; i < key.bytes; i++) {
        const char byte = ((const char *)key.data)[i];
        prefix[field - 1 + i] = (char)(byte == '|' ? '\n' : byte); /* No key has a newline. */
    }
    return true;
}

/* Returns MGI_END if the table ends within this chunk. */
static mgi_status_t read_chunk(shuffle_t *self)
{
    const tbl_reader_t *reader = &self->reader;
    self->count = 0;
    for (uint32_t used = 0; used <= CHUNK_BYTES - MGI_MAX_RECORD_BYTES;) {
        mgi_span_t row;
        const mgi_status_t status = tbl_next(&self->reader, &row);
        if (status != MGI_OK)
            return status;
        if (reader->fields < self->job.key_field) {
            print_note("%s:%" PRIu64 ": the row has %" PRIu64
                       " field%s, and --key is %u; choose a field "
                       "that it has, or give --separator if that is not %s",
                       reader->path, reader->line, reader->fields, reader->fields == 1 ? "" : "s",
                       self->job.key_field, dialect_name(reader->separator));
            return MGI_ERR_INVALID;
        }
        line_t *line = (line_t *)(self->chunk + used);
        char *text = (char *)(line + 1);
        uint32_t *prefix = &self->prefix_bytes[self->count];
        if (!write_key_prefix(self, row, text, prefix))
            return MGI_ERR_INVALID;
        *line = (line_t){self->count, *prefix + (uint32_t)row.bytes};
        used += line_record_bytes(line->bytes);
        for (char *pad = mempcpy(text + *prefix, row.data, row.bytes); pad < self->chunk + used;)
            *pad++ = '\0';
        self->offsets[++self->count] = used;
    }
    return MGI_OK;
}

/* Gives each endpoint a contiguous range of the chunk's lines, whatever their keys. */
static bool scatter_chunk(shuffle_t *self)
{
    const backend_t *backend = self->world.backend;
    const uint64_t size = (uint64_t)self->world.size;
    const uint32_t empty = 0;
    self->job.first = self->world.first;
    for (int i = 0; i < self->world.count; i++) {
        line_buffers_t *buffers = &self->job.line_buffers[i];
        const uint64_t endpoint = (uint64_t)self->world.first + (uint64_t)i;
        const uint32_t *first = self->offsets + self->count * endpoint / size;
        const uint32_t *end = self->offsets + self->count * (endpoint + 1) / size;
        buffers->count = (uint32_t)(end - first);
        if (!backend->copy(buffers->lines, self->chunk + *first, *end - *first) ||
            !backend->copy(buffers->offsets, first, buffers->count * sizeof(uint32_t)) ||
            !backend->copy(buffers->inbox_used, &empty, sizeof(empty)))
            return false;
    }
    return true;
}

static bool exchange(shuffle_t *self)
{
    const double began = seconds_now();
    mgi_transfer_t *transfer = NULL;
    const bool ok =
        succeeded(mgi_transfer_create(self->world.channel, MGI_RECORDS, NULL, &transfer)) &&
        succeeded(self->world.backend->launch_shuffle(transfer, &self->job)) &&
        succeeded(mgi_transfer_wait(transfer, MGI_FOREVER));
    self->exchange_seconds += seconds_now() - began;
    return succeeded(mgi_transfer_destroy(transfer)) && ok;
}

/* Whether a received line is from this chunk, unchanged, correctly routed, and not a duplicate. */
static bool is_valid_line(const shuffle_t *self, const line_t *line, uint32_t room, int endpoint)
{
    if (room < sizeof(line_t) || line->number >= self->count || self->arrived[line->number])
        return false;
    const uint32_t *offset = &self->offsets[line->number];
    const mgi_span_t sent = {self->chunk + offset[0], offset[1] - offset[0]};
    return sent.bytes <= room && memcmp(line, sent.data, sent.bytes) == 0 &&
           mgi_hash_pick(line_key_hash(sent, self->job.key_field), (uint32_t)self->world.size) ==
               (uint32_t)endpoint;
}

static bool collect(shuffle_t *self, int endpoint)
{
    const line_buffers_t *buffers = &self->job.line_buffers[endpoint - self->world.first];
    uint32_t used;
    if (!self->world.backend->copy(&used, buffers->inbox_used, sizeof(used)))
        return false;
    if (used > buffers->inbox_bytes)
        return print_failure("endpoint %d received more than was sent", endpoint);
    if (!self->world.backend->copy(self->returned, buffers->inbox, used))
        return false;

    for (uint32_t at = 0; at < used;) {
        const line_t *line = (const line_t *)(self->returned + at);
        if (!is_valid_line(self, line, used - at, endpoint))
            return print_failure("endpoint %d received a damaged, repeated or misrouted row",
                                 endpoint);
        self->arrived[line->number] = true;
        self->in_order[line->number] = line;
        at += line_record_bytes(line->bytes);
    }
    for (uint32_t number = 0; number < self->count; number++) {
        const line_t *line = self->in_order[number];
        if (!line)
            continue;
        self->in_order[number] = NULL;
        self->part_rows[endpoint]++;
        const uint32_t prefix = self->prefix_bytes[number], bytes = line->bytes - prefix;
        self->part_bytes[endpoint] += bytes + 1;
        if (self->arguments->texts[OPTION_OUT] &&
            !parts_write_line(endpoint - self->world.first, (const char *)(line + 1) + prefix,
                              bytes))
            return false;
    }
    return true;
}

/* A process that fails locally continues to the next ranks_agree(), which tells the others. */
static bool shuffle_table(shuffle_t *self, bool ok)
{
    const tbl_reader_t *reader = &self->reader;
    for (mgi_status_t status = MGI_OK; status != MGI_END;) {
        progress_show("shuffling", reader->bytes_read, reader->file_bytes);
        status = ok ? read_chunk(self) : MGI_ERR_INVALID;
        if (!ranks_agree(&self->world, status >= 0,
                         mgi_hash_more(reader->digest, (uint64_t)reader->separator),
                         "read tables that differ; every rank must see the whole table, so join "
                         "shards and copy the result to each host") ||
            !scatter_chunk(self) || !exchange(self))
            return false;
        memset(self->arrived, false, self->count);
        for (int endpoint = 0; ok && endpoint < self->world.count; endpoint++)
            ok = collect(self, self->world.first + endpoint);
    }
    progress_clear();
    return ranks_succeeded(&self->world, ok && outputs_flush());
}

/* Runs before any process commits its parts. No row arrived twice, so a count suffices. */
static bool check_totals(shuffle_t *self)
{
    const size_t size = (size_t)self->world.size;
    uint64_t rows = 0;
    if (!world_sum(&self->world, self->part_rows, size) ||
        !world_sum(&self->world, self->part_bytes, size))
        return false;
    for (size_t endpoint = 0; endpoint < size; endpoint++)
        rows += self->part_rows[endpoint];
    return rows == self->reader.rows ||
           print_failure("%" PRIu64 " of %" PRIu64 " rows arrived", rows, self->reader.rows);
}

static bool report(const shuffle_t *self)
{
    const world_t *world = &self->world;
    if (!has_option(self->arguments, OPTION_JSON)) {
        printf("%" PRIu64 " rows shuffled by field %u over %d %s endpoint%s, verified\n",
               self->reader.rows, self->job.key_field, world->size, world->backend->name,
               world->size == 1 ? "" : "s");
        for (int endpoint = 0; endpoint < world->size; endpoint++)
            printf("  part-%d: %" PRIu64 " rows, %" PRIu64 " bytes\n", endpoint,
                   self->part_rows[endpoint], self->part_bytes[endpoint]);
        return true;
    }
    json_t *parts = json_array();
    for (int endpoint = 0; endpoint < world->size; endpoint++)
        json_array_append_new(parts, json_pack("{s:i, s:I, s:I}", "endpoint", endpoint, "rows",
                                               (json_int_t)self->part_rows[endpoint], "bytes",
                                               (json_int_t)self->part_bytes[endpoint]));
    /* A failed check ends the command earlier, so a reported shuffle is always verified. */
    return print_json(json_pack("{s:s, s:i, s:I, s:b, s:f, s:o}", "device", world->backend->name,
                                "endpoints", world->size, "rows", (json_int_t)self->reader.rows,
                                "verified", true, "exchange_seconds", self->exchange_seconds,
                                "parts", parts));
}

static bool write_parts(shuffle_t *self, bool is_open)
{
    const world_t *world = &self->world;
    const char *folder = self->arguments->texts[OPTION_OUT];
    const uint64_t shared = OPTION_BIT(OPTION_KEY) | OPTION_BIT(OPTION_HEADER) |
                            OPTION_BIT(OPTION_EMPTY_ROWS) | OPTION_BIT(OPTION_OUT);
    self->reader.wants_digest = world->count < world->size;
    if (ranks_share_options(world, self->arguments, shared) &&
        shuffle_table(self, is_open && allocate(self) &&
                                (!folder || parts_open(folder, world, &self->reader))) &&
        check_totals(self) && ranks_succeeded(world, outputs_commit())) {
        outputs_close();
        return true;
    }
    /* Only an empty folder is removed, so give the others a moment to remove their drafts. */
    outputs_close();
    mgi_group_all_gather(world->group, NULL, 0, NULL, DISCARD_MS);
    outputs_remove_folders();
    return false;
}

static int run(const arguments_t *arguments)
{
    if (has_option(arguments, OPTION_HEADER) && has_option(arguments, OPTION_NO_HEADER)) {
        print_note("give either --header or --no-header");
        return EXIT_USAGE;
    }
    const char *empty_rows = arguments->texts[OPTION_EMPTY_ROWS];
    const tbl_options_t options = {
        .separator = arguments->separator,
        .empty_rows = !empty_rows                       ? EMPTY_ROWS_UNKNOWN
                      : strcmp(empty_rows, "keep") == 0 ? EMPTY_ROWS_KEEP
                                                        : EMPTY_ROWS_SKIP,
        .header = has_option(arguments, OPTION_HEADER)      ? HEADER_PRESENT
                  : has_option(arguments, OPTION_NO_HEADER) ? HEADER_ABSENT
                                                            : HEADER_UNKNOWN};
    shuffle_t self = {.arguments = arguments, .job.key_field = (uint32_t)arguments->key};

    /* A process that cannot open the table still joins, so that the others do not wait for it. */
    const bool is_open = tbl_open(&self.reader, arguments->operand, &options);
    const bool ok =
        world_open(&self.world, (int)arguments->endpoints, arguments->device, SCENARIO_EXCHANGE) &&
        write_parts(&self, is_open) && (mgi_group_rank(self.world.group) != 0 || report(&self));
    release(&self);
    tbl_close(&self.reader);
    return world_close(&self.world) && ok ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_shuffle = {
    .name = "shuffle",
    .operand = "TABLE.tbl",
    .summary = "Send each row of a .tbl, CSV or TSV table to the endpoint that owns its key.",
    .details =
        "Keys are compared as text, without their padding and quotes. Lines are written as they\n"
        "were read. Each part keeps the order of the input, and is the same on every device.\n"
        "A bad row fails the command, and leaves no output. In a job of several processes, each\n"
        "must see the same table, and writes its own endpoints' parts.\n",
    .example = "mgi shuffle lineitem.tbl --key 1 --endpoints 4 --out parts",
    .options = OPTION_BIT(OPTION_KEY) | OPTION_BIT(OPTION_OUT) | OPTION_BIT(OPTION_ENDPOINTS) |
               OPTION_BIT(OPTION_DEVICE) | OPTION_BIT(OPTION_SEPARATOR) |
               OPTION_BIT(OPTION_HEADER) | OPTION_BIT(OPTION_NO_HEADER) |
               OPTION_BIT(OPTION_EMPTY_ROWS),
    .required = OPTION_BIT(OPTION_KEY),
    .run = run,
};
