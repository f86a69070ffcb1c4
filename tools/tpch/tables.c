#include "tpch/tables.h"

#include "tpch/view.h"
#include "work/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */
const table_kind_t table_kinds[TABLE_COUNT] = {
    {"region", {{"r_regionkey", INT}, {"r_name", TEXT}, {"r_comment", PROSE}}},
    {"nation", {{"n_nationkey", INT}, {"n_name", TEXT}, {"n_regionkey", INT},
                {"n_comment", PROSE}}},
    {"supplier", {{"s_suppkey", KEY}, {"s_name", TEXT}, {"s_address", PROSE},
                  {"s_nationkey", INT}, {"s_phone", TEXT}, {"s_acctbal", MONEY},
                  {"s_comment", PROSE}}},
    {"customer", {{"c_custkey", KEY}, {"c_name", TEXT}, {"c_address", PROSE},
                  {"c_nationkey", INT}, {"c_phone", TEXT}, {"c_acctbal", MONEY},
                  {"c_mktsegment", TEXT}, {"c_comment", PROSE}}},
    {"part", {{"p_partkey", KEY}, {"p_name", TEXT}, {"p_mfgr", TEXT}, {"p_brand", TEXT},
              {"p_type", TEXT}, {"p_size", INT}, {"p_container", TEXT}, {"p_retailprice", MONEY},
              {"p_comment", PROSE}}},
    {"orders", {{"o_orderkey", KEY}, {"o_custkey", KEY}, {"o_orderstatus", TEXT},
                {"o_totalprice", MONEY}, {"o_orderdate", DATE}, {"o_orderpriority", TEXT},
                {"o_clerk", TEXT}, {"o_shippriority", INT}, {"o_comment", PROSE}}},
    {"lineitem", {{"l_orderkey", KEY}, {"l_partkey", KEY}, {"l_suppkey", KEY},
                  {"l_linenumber", INT}, {"l_quantity", MONEY}, {"l_extendedprice", MONEY},
                  {"l_discount", FRACTION}, {"l_tax", MONEY}, {"l_returnflag", TEXT},
                  {"l_linestatus", TEXT}, {"l_shipdate", DATE}, {"l_commitdate", DATE},
                  {"l_receiptdate", DATE}, {"l_shipinstruct", TEXT}, {"l_shipmode", TEXT},
                  {"l_comment", PROSE}}},
};
/* clang-format on */

const double count_at_scale_1[TABLE_COUNT] = {0, 0, 10000, 150000, 200000, 1500000, 1500000};

uint32_t columns_among(table_id_t table, const char *names)
{
    uint32_t mask = 0;
    for (uint32_t i = 0; table_kinds[table].columns[i].name; i++) {
        char word[32];
        snprintf(word, sizeof(word), " %s ", table_kinds[table].columns[i].name);
        mask |= (uint32_t)(strstr(names, word) != NULL) << i;
    }
    return mask;
}

static bool append(bytes_t *bytes, const void *data, size_t count)
{
    if (bytes->used + count >= bytes->room) {
        const size_t room = 2 * (bytes->used + count) + 4096;
        char *grown = realloc(bytes->data, room);
        if (!grown)
            return print_failure(
                "there is no host memory for the tables; use less data, or more hosts");
        bytes->data = grown;
        bytes->room = room;
    }
    memcpy(bytes->data + bytes->used, data, count);
    bytes->used += count;
    return true;
}

static bool append_text(builder_t *builder, int column, field_t field)
{
    const size_t end = builder->texts[column].used + (size_t)field.number;
    if (end > INT32_MAX)
        return print_failure("an endpoint's share of %s is over 2 GiB; use more endpoints",
                             builder->kind->columns[column].name);
    return (builder->rows || append(&builder->values[column], &(int32_t){0}, sizeof(int32_t))) &&
           append(&builder->texts[column], field.text, (size_t)field.number) &&
           append(&builder->values[column], &(int32_t){(int32_t)end}, sizeof(int32_t));
}

bool builder_add(builder_t *builder, const field_t *fields)
{
    bool ok = true;
    for (uint32_t left = builder->wanted; ok && left; left &= left - 1) {
        const int i = __builtin_ctz(left);
        const field_type_t type = builder->kind->columns[i].type;
        const int32_t narrow = (int32_t)fields[i].number;
        ok = type >= TEXT                  ? append_text(builder, i, fields[i])
             : type == INT || type == DATE ? append(&builder->values[i], &narrow, sizeof(narrow))
                                           : append(&builder->values[i], &fields[i].number, 8);
    }
    builder->rows++;
    return ok;
}

static void keep_schema(struct ArrowSchema *schema __attribute__((unused))) {}
static void keep_array(struct ArrowArray *array __attribute__((unused))) {}

bool builder_copy(const builder_t *builder, int device, mgi_table_t *table)
{
    static const char *const formats[] = {"l", "i", "d:15,2,64", "d:15,2,64", "tdD", "u", "u"};
    struct ArrowSchema schemas[MAX_FIELDS], *schema_list[MAX_FIELDS];
    struct ArrowArray arrays[MAX_FIELDS], *array_list[MAX_FIELDS];
    const void *buffers[MAX_FIELDS][3];
    int count = 0;
    for (uint32_t left = builder->wanted; left; left &= left - 1, count++) {
        const int i = __builtin_ctz(left);
        const field_type_t type = builder->kind->columns[i].type;
        buffers[i][0] = NULL;
        buffers[i][1] = builder->values[i].data;
        buffers[i][2] = builder->texts[i].data;
        schemas[i] =
            (struct ArrowSchema){.format = formats[type], .name = builder->kind->columns[i].name};
        arrays[i] = (struct ArrowArray){builder->rows, .n_buffers = 2 + (type >= TEXT),
                                        .buffers = buffers[i]};
        schema_list[count] = &schemas[i];
        array_list[count] = &arrays[i];
    }
    const mgi_table_t lent = {
        {"+s", .n_children = count, .children = schema_list, .release = keep_schema},
        {{builder->rows, .n_children = count, .children = array_list, .release = keep_array},
         .device_type = ARROW_DEVICE_CPU}};
    return succeeded(mgi_table_copy(&lent, device, table));
}

void builder_free(builder_t *builder)
{
    for (int i = 0; i < MAX_FIELDS; i++) {
        free(builder->values[i].data);
        free(builder->texts[i].data);
    }
}

char *write_decimal(char *into, __int128_t digits, int decimals)
{
    char backwards[44];
    int count = 0;
    __uint128_t size = digits < 0 ? -(__uint128_t)digits : (__uint128_t)digits;
    for (; size > UINT64_MAX; size /= 10)
        backwards[count++] = (char)('0' + size % 10);
    for (uint64_t rest = (uint64_t)size; rest || count <= decimals; rest /= 10)
        backwards[count++] = (char)('0' + rest % 10);
    if (digits < 0)
        *into++ = '-';
    while (count--) {
        *into++ = backwards[count];
        if (count && count == decimals)
            *into++ = '.';
    }
    return into;
}

char *write_date(char *into, int32_t day)
{
    int32_t year = (int32_t)((int64_t)(day + 719528) * 400 / 146097) + 1;
    while (day_of(year, 1, 1) > day)
        year--;
    int32_t month = (day - day_of(year, 1, 1)) / 31 + 1;
    month += month < 12 && day_of(year, month + 1, 1) <= day;
    int32_t digits = year * 10000 + month * 100 + day - day_of(year, month, 1) + 1;
    for (int at = 9; at >= 0; at--) {
        into[at] = (char)(at == 4 || at == 7 ? '-' : '0' + digits % 10);
        digits /= at == 4 || at == 7 ? 1 : 10;
    }
    return into + 10;
}
