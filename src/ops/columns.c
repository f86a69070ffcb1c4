#include "ops/columns.h"

#include "ops/export.h"
#include "ops/kernels.h"
#include "ops/work/output.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_text(const mgi_heading_t *heading)
{
    return heading->output.field.kind == MGI_VALUE_TEXT;
}

static uint64_t offset_bytes(const mgi_heading_t *heading)
{
    return strchr("UZ", heading->schema.format[0]) ? 8 : 4;
}

/* Kernels write bitmaps in whole words. */
static uint64_t bytes_of(uint64_t rows, uint32_t bits)
{
    return bits == 1 ? (rows / 64 + 1) * 8 : mgi_greater(mgi_bytes_for(rows, bits / 8), 1);
}

static uint64_t chunks_of(uint64_t rows)
{
    return (rows + MGI_CHUNK_ROWS - 1) / MGI_CHUNK_ROWS;
}

/* Strings that have not travelled can be gathered from where they are. */
static uint64_t arena_bytes(const mgi_job_t *job, mgi_share_t room)
{
    return mgi_form_has_texts(job->form) && !job->stays ? room.text_bytes + 8 : 0;
}

uint64_t mgi_columns_bytes(const mgi_result_t *result, const mgi_desk_t *desk, mgi_share_t room)
{
    uint64_t bytes = arena_bytes(&desk->task.job, room);
    for (uint32_t i = 0; i < result->headings.count; i++) {
        const mgi_heading_t *heading = &result->headings.items[i];
        bytes += bytes_of(room.rows, mgi_output_bits(&heading->output)) +
                 heading->may_be_null * bytes_of(room.rows, 1) +
                 is_text(heading) * (chunks_of(room.rows) + 1) * sizeof(uint64_t);
    }
    return bytes;
}

mgi_status_t mgi_columns_take(mgi_columns_t *columns, mgi_share_t room)
{
    mgi_crew_t *crew = &columns->result->crew;
    mgi_desk_t *desk = columns->desk;
    const uint32_t count = columns->result->headings.count;
    columns->drafts = calloc(count + 1, sizeof(*columns->drafts));
    columns->outputs = calloc(count + 1, sizeof(*columns->outputs));
    if (!columns->drafts || !columns->outputs)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to describe a batch");
    for (uint32_t i = 0; i < count; i++) {
        const mgi_heading_t *heading = &columns->result->headings.items[i];
        mgi_draft_t *draft = &columns->drafts[i];
        mgi_block_t *values = is_text(heading) ? &draft->texts : &draft->blocks[1];
        const uint32_t bits = mgi_output_bits(&heading->output);
        if (heading->may_be_null)
            MGI_TRY(mgi_desk_take(crew, desk, &draft->blocks[0], bytes_of(room.rows, 1), 0xff));
        MGI_TRY(mgi_desk_take(crew, desk, values, bytes_of(room.rows, bits),
                              bits == 1 ? 0 : MGI_UNFILLED));
        columns->outputs[i] = heading->output;
        columns->outputs[i].validity = draft->blocks[0].data;
        columns->outputs[i].values = values->data;
    }
    mgi_job_t *job = &desk->task.job;
    if (arena_bytes(job, room))
        MGI_TRY(mgi_desk_take(crew, desk, &columns->arena, arena_bytes(job, room), MGI_UNFILLED));
    desk->task.outputs = columns->outputs;
    desk->task.counters = (mgi_counters_t){0};
    job->output_count = count;
    job->row_capacity = room.rows;
    job->arena = columns->arena.data;
    job->arena_bytes = columns->arena.bytes;
    return MGI_OK;
}

/* Runs mgi_texts_gather() on every column of strings. */
static mgi_status_t gather_texts(const mgi_columns_t *columns)
{
    const uint64_t rows = columns->desk->task.counters.rows;
    uint64_t *chunks = columns->chunks.data;
    for (uint32_t i = 0; i < columns->result->headings.count; i++) {
        const mgi_heading_t *heading = &columns->result->headings.items[i];
        const mgi_draft_t *draft = &columns->drafts[i];
        if (!is_text(heading))
            continue;
        const mgi_text_job_t job = {
            draft->texts.data,         rows, chunks, draft->blocks[1].data, draft->blocks[2].data,
            offset_bytes(heading) == 8};
        MGI_TRY(mgi_texts_gather(columns->desk, &job));
        chunks += chunks_of(rows);
    }
    return MGI_OK;
}

mgi_status_t mgi_columns_measure(mgi_columns_t *columns, uint64_t *bytes)
{
    mgi_result_t *result = columns->result;
    const uint64_t rows = columns->desk->task.counters.rows;
    uint64_t chunk_bytes = 0;
    *bytes = 0;
    for (uint32_t i = 0; i < result->headings.count; i++)
        chunk_bytes += is_text(&result->headings.items[i]) * chunks_of(rows) * sizeof(uint64_t);
    uint64_t *start = columns->starts = calloc(1, chunk_bytes + sizeof(uint64_t));
    if (!start)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to measure strings");
    if (chunk_bytes) {
        MGI_TRY(mgi_desk_take(&result->crew, columns->desk, &columns->chunks, chunk_bytes,
                              MGI_UNFILLED));
        MGI_TRY(gather_texts(columns));
        MGI_TRY(
            mgi_desk_read(&result->crew, columns->desk, start, columns->chunks.data, chunk_bytes));
    }
    for (uint32_t i = 0; i < result->headings.count; i++) {
        const mgi_heading_t *heading = &result->headings.items[i];
        uint64_t *total = &columns->drafts[i].text_bytes;
        if (!is_text(heading))
            continue;
        for (const uint64_t *end = start + chunks_of(rows); start < end; start++) {
            const uint64_t own = *start;
            *start = *total;
            *total = mgi_lesser(*total + own, MGI_HUGE_BYTES);
        }
        if (*total > INT32_MAX && offset_bytes(heading) == 4)
            return mgi_fail(MGI_ERR_NO_MEMORY,
                            "column '%s' needs %" PRIu64 " bytes in one batch, too many for its "
                            "offsets; cast it to a large string or binary",
                            mgi_column_name(&heading->schema), *total);
        *bytes += mgi_greater(*total, 1) + (rows + 1) * offset_bytes(heading);
    }
    return mgi_desk_write(columns->desk, columns->chunks.data, columns->starts, chunk_bytes);
}

mgi_status_t mgi_columns_export(mgi_columns_t *columns, mgi_table_t *table)
{
    mgi_result_t *result = columns->result;
    mgi_desk_t *desk = columns->desk;
    const uint64_t rows = desk->task.counters.rows;
    MGI_TRY(mgi_table_begin(table, result->headings.count, desk->device));
    table->array.array.length = (int64_t)rows;
    for (uint32_t i = 0; i < result->headings.count; i++) {
        const mgi_heading_t *heading = &result->headings.items[i];
        mgi_draft_t *draft = &columns->drafts[i];
        MGI_TRY(mgi_table_name_column(table, i, &heading->schema));
        if (!is_text(heading))
            continue;
        MGI_TRY(mgi_desk_take(&result->crew, desk, &draft->blocks[1],
                              (rows + 1) * offset_bytes(heading), 0));
        MGI_TRY(
            mgi_desk_take(&result->crew, desk, &draft->blocks[2], draft->text_bytes, MGI_UNFILLED));
    }
    if (columns->chunks.data)
        MGI_TRY(gather_texts(columns));
    MGI_TRY(mgi_desk_settle(&result->crew, desk));
    for (uint32_t i = 0; i < result->headings.count; i++) {
        mgi_block_t *blocks = columns->drafts[i].blocks;
        desk->held_bytes -= blocks[0].bytes + blocks[1].bytes + blocks[2].bytes;
        mgi_table_fill_column(table, i, blocks, 2 + is_text(&result->headings.items[i]), 0);
    }
    return MGI_OK;
}

void mgi_columns_release(mgi_columns_t *columns)
{
    mgi_crew_t *crew = &columns->result->crew;
    for (uint32_t i = 0; columns->drafts && i < columns->result->headings.count; i++) {
        for (int block = 0; block < 3; block++)
            mgi_desk_release(crew, columns->desk, &columns->drafts[i].blocks[block]);
        mgi_desk_release(crew, columns->desk, &columns->drafts[i].texts);
    }
    mgi_desk_release(crew, columns->desk, &columns->arena);
    mgi_desk_release(crew, columns->desk, &columns->chunks);
    free(columns->drafts);
    free(columns->outputs);
    free(columns->starts);
    *columns = (mgi_columns_t){.result = columns->result, .desk = columns->desk};
}
