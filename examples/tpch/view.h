/* One endpoint's columns, as an expression sees them on either device. None has NULLs. */
#ifndef TPCH_VIEW_H
#define TPCH_VIEW_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define ON_EITHER __host__ __device__ __forceinline__
#else
#define ON_EITHER static inline
#endif

#define MOST_VIEW_COLUMNS 4

typedef struct view {
    const void *values[MOST_VIEW_COLUMNS]; /* From the first row on. */
    const char *texts[MOST_VIEW_COLUMNS];
    __int128_t limit;
    uint64_t rows;
    void *out; /* A bitmap of whole 32-bit words, or 64-bit numbers. */
} view_t;

/* Days since 1970, as Arrow counts them. Years start in March here, so a leap day comes last. */
ON_EITHER int32_t day_of(int32_t year, int32_t month, int32_t day)
{
    year -= month <= 2;
    return year * 365 + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 +
           day - 719469;
}

ON_EITHER bool text_has(const view_t *view, int column, uint64_t row, const char *word,
                        int32_t length, bool is_whole)
{
    const int32_t *offsets = (const int32_t *)view->values[column] + row;
    if (is_whole ? offsets[1] - offsets[0] != length : offsets[1] - offsets[0] < length)
        return false;
    bool equal = true;
    for (int32_t i = 0; i < length; i++)
        equal &= view->texts[column][offsets[0] + i] == word[i];
    return equal;
}

#define NUMBER(column) ((const int64_t *)view->values[column])[row]
#define INTEGER(column) ((const int32_t *)view->values[column])[row]
#define DAY INTEGER
#define SUM(column) ((const __int128_t *)view->values[column])[row]
#define IS(column, word) text_has(view, column, row, word, sizeof(word) - 1, true)
#define STARTS(column, word) text_has(view, column, row, word, sizeof(word) - 1, false)

#define UNWRAP(...) __VA_ARGS__

/* An expression, as a function of a row. The names of its columns stand for their positions. */
#define ROW_FUNCTION(name, columns, expression)                                                    \
    ON_EITHER int64_t name##_of(const view_t *view, uint64_t row)                                  \
    {                                                                                              \
        enum { UNWRAP columns };                                                                   \
        return (expression);                                                                       \
    }

#endif
