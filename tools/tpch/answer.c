#include "tpch/answer.h"

#include "tpch/tables.h"

#include <mgi/batch.h>

#include <stdlib.h>
#include <string.h>

typedef struct cell {
    bool is_null;
    __int128_t number;
    mgi_span_t text;
} cell_t;

static cell_t cell_at(const mgi_table_t *table, int column, int64_t row)
{
    const char *format = table->schema.children[column]->format;
    const struct ArrowArray *array = table->array.array.children[column];
    const uint8_t *validity = array->buffers[0];
    const int32_t *narrow = array->buffers[1];
    cell_t cell = {.is_null = validity && !(validity[row / 8] >> row % 8 & 1)};
    if (format[0] == 'u')
        cell.text = (mgi_span_t){(const char *)array->buffers[2] + narrow[row],
                                 (size_t)(narrow[row + 1] - narrow[row])};
    else if (format[0] == 'i' || format[0] == 't')
        cell.number = narrow[row];
    else if (format[0] == 'l' || strstr(format, ",64"))
        cell.number = ((const int64_t *)array->buffers[1])[row];
    else
        cell.number = ((const __int128_t *)array->buffers[1])[row];
    return cell;
}

typedef struct sorting {
    const plan_t *plan;
    const mgi_table_t *table;
} sorting_t;

static int compare_rows(const void *one, const void *other, void *context)
{
    const sorting_t *sorting = context;
    int order = 0;
    for (const int *by = sorting->plan->order; by < sorting->plan->order + 3 && *by && !order;
         by++) {
        const cell_t left = cell_at(sorting->table, abs(*by) - 1, *(const int64_t *)one);
        const cell_t right = cell_at(sorting->table, abs(*by) - 1, *(const int64_t *)other);
        const size_t common =
            left.text.bytes < right.text.bytes ? left.text.bytes : right.text.bytes;
        order =
            left.text.data && right.text.data ? memcmp(left.text.data, right.text.data, common) : 0;
        if (!order)
            order = (left.text.bytes > right.text.bytes) - (left.text.bytes < right.text.bytes) +
                    (left.number > right.number) - (left.number < right.number);
        order = *by < 0 ? -order : order;
    }
    return order;
}

/* Rounds halves away from zero. */
static __int128_t divide(__int128_t dividend, __int128_t divisor)
{
    return (2 * dividend + ((dividend < 0) == (divisor < 0) ? divisor : -divisor)) / (2 * divisor);
}

static json_t *show_number(__int128_t digits, int decimals)
{
    char text[48];
    return json_stringn(text, (size_t)(write_decimal(text, digits, decimals) - text));
}

static json_t *show_cell(const mgi_table_t *table, int column, int64_t row)
{
    const char *format = table->schema.children[column]->format;
    const cell_t cell = cell_at(table, column, row);
    char date[16];
    if (cell.is_null)
        return json_null();
    if (format[0] == 'u')
        return json_stringn_nocheck(cell.text.data, cell.text.bytes);
    if (format[0] == 't')
        return json_stringn(date, (size_t)(write_date(date, (int32_t)cell.number) - date));
    const long scale = format[0] == 'd' ? strtol(strchr(format, ',') + 1, NULL, 10) : 0;
    return show_number(scale == 4 ? divide(cell.number, 100) : cell.number, scale ? 2 : 0);
}

static json_t *show_percentage(const plan_t *plan, const mgi_table_t *table)
{
    json_t *shown = json_null();
    if (table->array.array.length == 1) {
        const cell_t part = cell_at(table, 0, 0), whole = cell_at(table, 1, 0);
        if (!whole.is_null && whole.number)
            shown = show_number(divide(10000 * part.number, whole.number), 2);
    }
    return json_pack("[[s], [o]]", plan->percentage, shown);
}

json_t *answer_of(const plan_t *plan, const mgi_table_t *table)
{
    if (plan->percentage)
        return show_percentage(plan, table);
    const size_t rows = (size_t)table->array.array.length;
    const size_t shown = plan->limit && plan->limit < rows ? plan->limit : rows;
    int64_t *order = calloc(rows + 1, sizeof(*order));
    if (!order)
        return NULL;
    for (size_t row = 0; row < rows; row++)
        order[row] = (int64_t)row;
    qsort_r(order, rows, sizeof(*order), compare_rows, &(sorting_t){plan, table});

    json_t *answer = json_array();
    int failures = 0;
    for (size_t row = 0; row <= shown; row++) {
        json_t *cells = json_array();
        for (int column = 0; column < table->schema.n_children; column++)
            failures |= json_array_append_new(
                cells, row ? show_cell(table, column, order[row - 1])
                           : json_string(table->schema.children[column]->name));
        failures |= json_array_append_new(answer, cells);
    }
    free(order);
    if (failures)
        json_decref(answer);
    return failures ? NULL : answer;
}

void answer_print(const json_t *answer)
{
    for (size_t row = 0; row < json_array_size(answer); row++) {
        const json_t *cells = json_array_get(answer, row);
        for (size_t column = 0; column < json_array_size(cells); column++) {
            const char *text = json_string_value(json_array_get(cells, column));
            const char *quote = text && strpbrk(text, ",\"") ? "\"" : "";
            printf("%s%s", column ? "," : "", quote);
            for (; text && *text; text++)
                printf(*text == '"' ? "\"%c" : "%c", *text);
            fputs(quote, stdout);
        }
        putchar('\n');
    }
}
