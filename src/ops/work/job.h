/*
 * What an endpoint does in one pass of an operator: it takes rows from a source, routes them, and
 * gives those that it gets to a sink. Everything in this folder runs on both devices.
 *
 * A row is an array of 64-bit words. A string takes two: its length, and where its bytes are.
 */
#ifndef MGI_OPS_WORK_JOB_H
#define MGI_OPS_WORK_JOB_H

#include <mgi/detail/portable.h>
#include <mgi/ops.h>

#ifdef __CUDACC__
#define MGI_WORK __device__ __forceinline__
#define MGI_APART static __device__ __attribute__((noinline))
#else
#define MGI_WORK static inline
#endif

#define MGI_NO_WORD 0xffffU
#define MGI_MOST_PLAIN_WORDS 4U
#define MGI_HOT_PLACES 256U
#define MGI_FEWEST_BINS 64U
#define MGI_MOST_BINS 256U
#define MGI_OPS_BLOCK_THREADS 256U
#define MGI_SEGMENT_THREADS 512U
#define MGI_CHUNK_BYTES 65536U
#define MGI_SKETCH_PLACES 1024U
#define MGI_SAMPLE_PLACES 512U

typedef enum mgi_value_kind {
    MGI_VALUE_UNSIGNED,
    MGI_VALUE_SIGNED,
    MGI_VALUE_FLOAT,
    MGI_VALUE_WIDE, /* 128 bits, signed. */
    MGI_VALUE_TEXT
} mgi_value_kind_t;

/* Where a value lies in a row. A NULL is zero, with its bit set. */
typedef struct mgi_field {
    uint16_t word, null_word;
    uint8_t shift, null_shift;
    uint8_t bits; /* 64 for a value of two words. */
    uint8_t kind;
} mgi_field_t;

/* A row's sections, each by the word at which it ends. Only hash tables have keys. */
typedef struct mgi_form {
    uint16_t key_values, key_texts, values, words;
} mgi_form_t;

typedef enum mgi_piece_kind {
    MGI_PIECE_VALUE,
    MGI_PIECE_FLOAT_KEY, /* With one zero and one NaN. */
    MGI_PIECE_HALF,      /* Of 128 bits. */
    MGI_PIECE_NULL_BIT,
    MGI_PIECE_LENGTH,
    MGI_PIECE_ADDRESS
} mgi_piece_kind_t;

/* A part of a word, as an Arrow column has it. */
typedef struct mgi_piece {
    const void *values;
    const uint8_t *validity;
    const char *text;
    uint64_t offset;
    uint16_t word;
    uint8_t kind, bits, shift;
} mgi_piece_t;

typedef enum mgi_origin_of_value {
    MGI_FROM_ROW,
    MGI_FROM_MATCH,
    MGI_FROM_ROW_IF_MATCHED,
    MGI_FROM_PARTITION,
    MGI_FROM_SUM, /* This and the rest are accumulators. */
    MGI_FROM_MEAN,
    MGI_FROM_MAXIMUM,
    MGI_FROM_MINIMUM
} mgi_origin_of_value_t;

/* An output column. Strings are written as their two words, and gathered afterwards. */
typedef struct mgi_output {
    void *values;
    uint32_t *validity; /* Starts as ones. NULL if no value can be NULL. */
    mgi_field_t field;
    uint16_t count_word; /* Of an accumulator: how many values it has had. */
    uint8_t from;
    int8_t scale; /* Of a mean's decimals. */
} mgi_output_t;

typedef enum mgi_accumulator_kind {
    MGI_ACCUMULATE_COUNT,
    MGI_ACCUMULATE_SUM,
    MGI_ACCUMULATE_MAXIMUM,
    MGI_ACCUMULATE_MINIMUM
} mgi_accumulator_kind_t;

/* It starts as zeros. */
typedef struct mgi_accumulator {
    mgi_field_t of;
    uint16_t at; /* Words after the keys. */
    uint16_t kind;
} mgi_accumulator_t;

/* Open addressing. It starts as zeros, and has two slots beyond its capacity for the key 0. */
typedef struct mgi_hash_table {
    uint64_t *slots;
    uint64_t capacity;
    uint32_t stride;        /* In words. */
    uint32_t borrows;       /* Its keys' strings stay where they are. */
    uint32_t segment_slots; /* If not 0, a power of two; a search wraps round within so many. */
} mgi_hash_table_t;

typedef enum mgi_source {
    MGI_SOURCE_COLUMNS,
    MGI_SOURCE_SLOTS,  /* Of a hash table of groups. */
    MGI_SOURCE_ROWS,   /* One after another. */
    MGI_SOURCE_RECORDS /* An array of their addresses. */
} mgi_source_t;

typedef enum mgi_course {
    MGI_COURSE_TO_ENDPOINT,
    MGI_COURSE_EVENLY,
    MGI_COURSE_BY_HASH,
    MGI_COURSE_BY_RANGE,
    MGI_COURSE_BY_COLUMN,
    MGI_COURSE_TO_OWNER /* Of the key sections. */
} mgi_course_t;

typedef enum mgi_sink {
    MGI_SINK_SURVEY, /* Counts where rows would go, and sends none. */
    MGI_SINK_COLUMNS,
    MGI_SINK_GROUP,
    MGI_SINK_BUILD,
    MGI_SINK_PROBE,
    MGI_SINK_BINS,     /* Only a kernel's; its job names the sink that they drain into. */
    MGI_SINK_BYTES,    /* Copies a row's string to `arena`, at the offset in its first word. */
    MGI_SINK_SET_ASIDE /* Packs the rows that no record can hold into `arena`, and sends none. */
} mgi_sink_t;

typedef enum mgi_trouble {
    MGI_TROUBLE_NONE,
    MGI_TROUBLE_FULL,
    MGI_TROUBLE_OVERFLOW,
    MGI_TROUBLE_PARTITION,
    MGI_TROUBLE_OFFSETS
} mgi_trouble_t;

/* Shared by an endpoint's workers. They go on counting when there is no more room. */
typedef struct mgi_counters {
    uint64_t rows;
    uint64_t apart[15]; /* Keeps the busiest counter on a cache line of its own. */
    uint64_t arena_bytes;
    uint64_t oversize_bytes;
    uint64_t binning_blocks, tickets, has_unbinned;
    uint64_t trouble; /* The worst, times 2^32, plus the output column that it concerns. */
} mgi_counters_t;

typedef struct mgi_bins {
    char *rows;
    uint32_t *counts; /* By block, and then by bin. */
    uint64_t capacity;
    uint32_t count;       /* A power of two. */
    uint32_t ticket_rows; /* That a warp drains at a time. */

    /* For ops/gpu/segments.cuh. */
    uint32_t segments; /* In each bin; or 0. */
    uint64_t *sorted;  /* By bin: how many of its chunks are. */
    uint16_t *ends;
} mgi_bins_t;

typedef struct mgi_share {
    uint64_t rows, text_bytes;
} mgi_share_t;

/* Each entry is a maximum, so sketches merge. */
typedef struct mgi_key_sketch {
    uint64_t ranks[MGI_SKETCH_PLACES];   /* HyperLogLog's. */
    uint64_t samples[MGI_SAMPLE_PLACES]; /* A priority, times 2^32, plus a key's mark. */
    uint64_t longest_text;
} mgi_key_sketch_t;

/* Each block works on a copy of its own, with the arrays that follow it. */
typedef struct mgi_job {
    mgi_form_t form;
    uint32_t row_bytes;   /* 0 for records. */
    uint32_t plain_words; /* If not 0, so many columns, each of 32 or 64 bits, fill a word each. */
    int32_t endpoint;
    uint32_t group_size;

    uint32_t source;
    uint32_t skip; /* A survey may read one tile in so many. */
    uint64_t first, count;
    mgi_hash_table_t input; /* For any source but columns. */
    mgi_piece_t filter;

    uint32_t stays; /* No row leaves, whatever the way. */
    uint32_t course;
    uint32_t partitions;
    int32_t target;
    int32_t if_hot, if_null; /* Where rows with such keys go instead. */
    uint16_t has_hot_keys;
    uint16_t key_count;
    mgi_field_t keys[MGI_MAX_KEYS];
    const uint64_t *bounds; /* Rows; their strings lie at offsets from here. */

    uint32_t sink;
    uint32_t join_kind;
    uint32_t merges; /* Rows hold accumulators. */
    uint32_t cache_slots, cache_probes;
    uint32_t cache_stride; /* Of a slot in shared memory. */
    mgi_bins_t bins;
    mgi_hash_table_t table, spill; /* The cache empties into `spill`. */
    uint64_t *duplicates;          /* NULL in a probe of keys that are all unique. */
    uint64_t row_capacity;
    char *arena;
    uint64_t arena_bytes;
    mgi_counters_t *counters;

    uint32_t piece_count, output_count, accumulator_count;

    /* Offsets from here. The sketch and the cache are 0 if absent, and start as zeros. */
    uint32_t pieces_at, first_pieces_at, outputs_at, accumulators_at, hot_marks_at;
    uint32_t tallies_at; /* Groups added to `table` and `spill`; or a share for each destination. */
    uint32_t sketch_at, cache_at, bytes;
} mgi_job_t;

// NOLINTNEXTLINE(bugprone-macro-parentheses): it names a type
#define MGI_JOB_PART(job, type, name) ((type *)((char *)(job) + (job)->name##_at))

/* Turns the strings of one column into Arrow's offsets and bytes, a chunk of rows at a time. */
#define MGI_CHUNK_ROWS 256U

typedef struct mgi_text_job {
    const uint64_t *texts;
    uint64_t rows;
    uint64_t *chunks; /* With no `offsets`, gets each one's bytes. Otherwise has where it starts. */
    void *offsets;
    char *bytes;
    uint32_t is_large;
} mgi_text_job_t;

MGI_INLINE bool mgi_form_has_texts(mgi_form_t form)
{
    return form.key_texts != form.key_values || form.words != form.values;
}

MGI_INLINE bool mgi_form_has_short_key(mgi_form_t form)
{
    return form.key_texts == 1;
}

/* A slot starts with its key, if that is one word; otherwise with a word that guards the key. */
MGI_INLINE uint32_t mgi_form_guard_words(mgi_form_t form)
{
    return !mgi_form_has_short_key(form);
}

MGI_INLINE uint64_t mgi_padded(uint64_t bytes)
{
    return (bytes + 7) & ~UINT64_C(7);
}

/* How a hot key is known. It is never 0. */
MGI_INLINE uint32_t mgi_hot_mark(uint64_t hash)
{
    return (uint32_t)hash | 1U << 31;
}

#endif
