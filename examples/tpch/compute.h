/* Running expressions.h over columns. A real engine has kernels of its own for this. */
#ifndef TPCH_COMPUTE_H
#define TPCH_COMPUTE_H

#include "view.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EXPRESSION(name) name##_expression

typedef enum expression {
#define FILTER(name, ...) EXPRESSION(name),
#define COLUMN FILTER
#include "expressions.h"
#undef FILTER
#undef COLUMN
} expression_t;

/* The calls for a GPU are queued on its default stream, as MGI's operators are. */
typedef struct computer {
    void *(*allocate)(int device, size_t bytes);
    void (*release)(int device, void *memory);
    bool (*run)(int device, expression_t expression, const view_t *view);
} computer_t;

extern const computer_t cpu_computer, cuda_computer;

#ifdef __cplusplus
}
#endif

#endif
