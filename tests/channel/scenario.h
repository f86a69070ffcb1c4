/*
 * A transfer to test, in a form that CPU endpoints, kernels and the reference all read.
 *
 * Every row is a slice of one buffer of noise. Each destination sums a hash of each row's bytes and
 * source, so a lost, repeated, damaged or misrouted row changes its digest.
 */
#ifndef MGI_TESTS_SCENARIO_H
#define MGI_TESTS_SCENARIO_H

#include <mgi/batch.h>
#include <mgi/hash.h>
#include <mgi/mgi.h>

#define MAX_TEST_ENDPOINTS 40
#define NOISE_STARTS (1U << 20)
#define NOISE_BYTES (NOISE_STARTS + MGI_MAX_RECORD_BYTES + 16)
#define ENDLESS (UINT64_C(1) << 62)
#define RAISED_CODE 42
#define NO_SUCH_ENDPOINT (-1)

typedef enum keys { KEYS_UNIFORM, KEYS_ZIPF, KEYS_STRIDED, KEYS_ALL_EQUAL } keys_t;

typedef enum routing {
    ROUTE_BY_KEY,
    ROUTE_TO_EVERY,
    ROUTE_MIXED /* By key, to every destination or nowhere, from row to row. */
} routing_t;

/* What the scenario's `odd_one` does differently. Those from QUIRK_DEAF on need the low level. */
typedef enum quirk {
    QUIRK_NONE,
    QUIRK_SILENT,
    QUIRK_SLOW,
    QUIRK_BUSY_FIRST, /* Computes for `quirk_value` milliseconds before it sends. */
    QUIRK_RAISES,
    QUIRK_MISROUTES, /* Sends one row to `quirk_value`. */
    QUIRK_OVERSIZED,
    QUIRK_DEAF, /* Never receives. */
    QUIRK_NEVER_FINISHES,
    QUIRK_LEAVES_EARLY,
    QUIRK_SENDS_AFTER_FINISH,
    QUIRK_BUSY_POLLING /* As QUIRK_BUSY_FIRST, with a look at the rings every millisecond. */
} quirk_t;

typedef struct scenario {
    uint64_t seed;
    uint64_t rows;                 /* For each source. */
    uint64_t sources;              /* A mask; the harness sets it. */
    uint32_t row_bytes;            /* 0 for records... */
    uint32_t min_bytes, max_bytes; /* ...of these sizes. */
    uint32_t large_every; /* If not 0, all records but one in so many have under 200 bytes. */
    keys_t keys;
    routing_t routing;
    bool low_level;
    bool flushes;  /* At the low level, after every send. */
    bool as_spans; /* On a GPU, even for a size that has a type. */
    quirk_t quirk;
    int odd_one;
    int quirk_value;
} scenario_t;

typedef struct digest {
    unsigned long long rows;
    unsigned long long sum;
} digest_t;

MGI_INLINE bool has_quirk(const scenario_t *scenario, int endpoint, quirk_t quirk)
{
    return scenario->quirk == quirk && scenario->odd_one == endpoint;
}

MGI_INLINE uint64_t scenario_rows(const scenario_t *scenario, int source)
{
    const bool sends =
        (scenario->sources >> source & 1) && !has_quirk(scenario, source, QUIRK_SILENT);
    return sends ? scenario->rows : 0;
}

/* The row at which the odd one misbehaves. */
MGI_INLINE bool is_quirky_row(const scenario_t *scenario, int source, uint64_t i, quirk_t quirk)
{
    return i == 777 && has_quirk(scenario, source, quirk);
}

MGI_INLINE uint64_t scenario_random(const scenario_t *scenario, int source, uint64_t i)
{
    return mgi_hash_more(mgi_hash(scenario->seed << 8 | (uint64_t)source), i);
}

MGI_INLINE mgi_span_t scenario_row(const scenario_t *scenario, const char *noise, int source,
                                   uint64_t i)
{
    const uint64_t random = mgi_hash(scenario_random(scenario, source, i));
    /* Half of the rows are aligned, since that is a path of its own. */
    const uint32_t start = (uint32_t)random % NOISE_STARTS & (random >> 63 ? ~15U : ~0U);
    const uint32_t draw = (uint32_t)(random >> 24);
    mgi_span_t row = {noise + start, scenario->row_bytes};
    if (scenario->row_bytes == 0)
        row.bytes =
            scenario->large_every && i % scenario->large_every != 0
                ? draw % 200
                : scenario->min_bytes + draw % (scenario->max_bytes - scenario->min_bytes + 1);
    if (is_quirky_row(scenario, source, i, QUIRK_OVERSIZED))
        row.bytes = MGI_MAX_RECORD_BYTES + 1;
    return row;
}

MGI_INLINE uint64_t scenario_key(const scenario_t *scenario, int source, uint64_t i)
{
    const uint64_t random = scenario_random(scenario, source, i);
    switch (scenario->keys) {
    case KEYS_ZIPF:
        /* Key k comes with a chance of about 1 / k^2. */
        return (UINT64_C(1) << 32) / ((random >> 32) + 1);
    case KEYS_STRIDED:
        return i << 20;
    case KEYS_ALL_EQUAL:
        return 7;
    default:
        return random;
    }
}

/* `owner` is the owner of the hash of the row's key. */
MGI_INLINE int scenario_route(const scenario_t *scenario, int source, uint64_t i, int owner)
{
    if (is_quirky_row(scenario, source, i, QUIRK_MISROUTES))
        return scenario->quirk_value;
    const uint64_t draw = scenario_random(scenario, source, i) % 8;
    if (scenario->routing == ROUTE_TO_EVERY || (scenario->routing == ROUTE_MIXED && draw == 0))
        return MGI_EVERY;
    return scenario->routing == ROUTE_MIXED && draw == 1 ? MGI_NOWHERE : owner;
}

MGI_INLINE void digest_add(digest_t *digest, mgi_span_t row, int source)
{
    digest->rows++;
    digest->sum += mgi_hash_more(mgi_hash_bytes(row.data, row.bytes), (uint64_t)source);
}

#endif
