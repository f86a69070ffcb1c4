#include "compute.h"

#include <stdlib.h>

#define FILTER ROW_FUNCTION
#define COLUMN(name, format, columns, expression) ROW_FUNCTION(name, columns, expression)
#include "expressions.h"
#undef FILTER
#undef COLUMN

static inline void fill_bits(const view_t *view, int64_t (*of)(const view_t *, uint64_t))
{
    for (uint64_t first = 0; first < view->rows; first += 32) {
        uint32_t bits = 0;
        for (uint32_t i = 0; i < 32 && first + i < view->rows; i++)
            bits |= (uint32_t)of(view, first + i) << i;
        ((uint32_t *)view->out)[first / 32] = bits;
    }
}

static inline void fill_numbers(const view_t *view, int64_t (*of)(const view_t *, uint64_t))
{
    for (uint64_t row = 0; row < view->rows; row++)
        ((int64_t *)view->out)[row] = of(view, row);
}

static bool run(int device __attribute__((unused)), expression_t expression, const view_t *view)
{
    switch (expression) {
#define FILTER(name, ...)                                                                          \
    case EXPRESSION(name):                                                                         \
        fill_bits(view, name##_of);                                                                \
        break;
#define COLUMN(name, ...)                                                                          \
    case EXPRESSION(name):                                                                         \
        fill_numbers(view, name##_of);                                                             \
        break;
#include "expressions.h"
    }
    return true;
}

static void *allocate(int device __attribute__((unused)), size_t bytes)
{
    return malloc(bytes);
}

static void release(int device __attribute__((unused)), void *memory)
{
    free(memory);
}

const computer_t cpu_computer = {allocate, release, run};
