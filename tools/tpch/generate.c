#include "tpch/generate.h"

#include "mgi/outputs.h"
#include "tpch/view.h"
#include "work/print.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINES 7
#define TEXT_BYTES 256
#define ONE_OF(generator, ...)                                                                     \
    ((const char *[]){                                                                             \
        __VA_ARGS__}[between(generator, 0, sizeof((const char *[]){__VA_ARGS__}) / 8 - 1)])

static const struct {
    const char *name;
    int region;
} nations[25] = {{"ALGERIA", 0},      {"ARGENTINA", 1}, {"BRAZIL", 1}, {"CANADA", 1},
                 {"EGYPT", 4},        {"ETHIOPIA", 0},  {"FRANCE", 3}, {"GERMANY", 3},
                 {"INDIA", 2},        {"INDONESIA", 2}, {"IRAN", 4},   {"IRAQ", 4},
                 {"JAPAN", 2},        {"JORDAN", 4},    {"KENYA", 0},  {"MOROCCO", 0},
                 {"MOZAMBIQUE", 0},   {"PERU", 1},      {"CHINA", 2},  {"ROMANIA", 3},
                 {"SAUDI ARABIA", 4}, {"VIETNAM", 2},   {"RUSSIA", 3}, {"UNITED KINGDOM", 3},
                 {"UNITED STATES", 1}};

/* A row depends only on its number, so any share can be generated independently. */
typedef struct generator {
    int64_t counts[TABLE_COUNT];
    uint64_t state;
    uint32_t wanted;
    field_t fields[MAX_FIELDS];
    char texts[MAX_FIELDS][TEXT_BYTES];
} generator_t;

static int64_t between(generator_t *generator, int64_t low, int64_t high)
{
    return low +
           (int64_t)((__uint128_t)mgi_hash(generator->state++) * (uint64_t)(high - low + 1) >> 64);
}

static void set_text(generator_t *generator, int column, const char *text)
{
    generator->fields[column] = (field_t){(int64_t)strlen(text), text};
}

#define PRINT(generator, column, ...)                                                              \
    ((generator)->fields[column] =                                                                 \
         (field_t){snprintf((generator)->texts[column], TEXT_BYTES, __VA_ARGS__),                  \
                   (generator)->texts[column]})

static void set_prose(generator_t *generator, int column, int64_t shortest, int64_t longest)
{
    static const char prose[] =
        "crates wait by the north gate, while a slow barge turns in the basin. the clerk counts "
        "each pallet twice, and marks the damaged ones. rain delays the evening train; spare "
        "parts arrive under a tarpaulin, beside an invoice that nobody has signed. two drivers "
        "argue about the quickest road to the coast, and the foreman rings for another trolley.";
    const int64_t length = between(generator, shortest, longest);
    generator->fields[column] =
        (field_t){length, prose + between(generator, 0, (int64_t)sizeof(prose) - 1 - length)};
}

static int64_t price_of(int64_t part)
{
    return 90000 + part / 10 % 20001 + 100 * (part % 1000);
}

static void make_person(generator_t *generator, const char *title, int64_t key)
{
    const int64_t nation = between(generator, 0, 24),
                  phone = between(generator, 0, 900 * 900 * INT64_C(9000) - 1);
    PRINT(generator, 1, "%s#%09" PRId64, title, key);
    set_prose(generator, 2, 10, 40);
    generator->fields[3].number = nation;
    PRINT(generator, 4, "%d-%d-%d-%d", (int)nation + 10, (int)(100 + phone % 900),
          (int)(100 + phone / 900 % 900), (int)(1000 + phone / 900 / 900));
    generator->fields[5].number = between(generator, -99999, 999999);
}

static void make_part(generator_t *generator, int64_t key)
{
    const int manufacturer = (int)between(generator, 1, 5), brand = (int)between(generator, 1, 5);
    const char *grade =
        ONE_OF(generator, "STANDARD", "SMALL", "MEDIUM", "LARGE", "ECONOMY", "PROMO");
    const char *finish =
        ONE_OF(generator, "ANODIZED", "BURNISHED", "PLATED", "POLISHED", "BRUSHED");
    const char *metal = ONE_OF(generator, "TIN", "NICKEL", "BRASS", "STEEL", "COPPER");
    const char *size = ONE_OF(generator, "SM", "LG", "MED", "JUMBO", "WRAP");
    const char *box = ONE_OF(generator, "CASE", "BOX", "BAG", "JAR", "PKG", "PACK", "CAN", "DRUM");
    set_prose(generator, 1, 20, 45);
    PRINT(generator, 2, "Manufacturer#%d", manufacturer);
    PRINT(generator, 3, "Brand#%d%d", manufacturer, brand);
    PRINT(generator, 4, "%s %s %s", grade, finish, metal);
    generator->fields[5].number = between(generator, 1, 50);
    PRINT(generator, 6, "%s %s", size, box);
    generator->fields[7].number = price_of(key);
    set_prose(generator, 8, 5, 22);
}

static void make_row(generator_t *generator, table_id_t table, int64_t index)
{
    static const char *const regions[] = {"AFRICA", "AMERICA", "ASIA", "EUROPE", "MIDDLE EAST"};
    generator->fields[0].number = index + (table > NATION);
    if (table == REGION) {
        set_text(generator, 1, regions[index % 5]);
        set_prose(generator, 2, 31, 115);
    } else if (table == NATION) {
        set_text(generator, 1, nations[index % 25].name);
        generator->fields[2].number = nations[index % 25].region;
        set_prose(generator, 3, 31, 114);
    } else if (table == SUPPLIER) {
        make_person(generator, "Supplier", index + 1);
        set_prose(generator, 6, 25, 100);
    } else if (table == CUSTOMER) {
        make_person(generator, "Customer", index + 1);
        set_text(
            generator, 6,
            ONE_OF(generator, "AUTOMOBILE", "BUILDING", "FURNITURE", "MACHINERY", "HOUSEHOLD"));
        set_prose(generator, 7, 29, 116);
    } else {
        make_part(generator, index + 1);
    }
}

static void make_line(generator_t *generator, int64_t number, int64_t ordered)
{
    field_t *fields = generator->fields;
    const int32_t today = day_of(1995, 6, 17);
    const int64_t part = between(generator, 1, generator->counts[PART]),
                  suppliers = generator->counts[SUPPLIER];
    fields[1].number = part;
    fields[2].number =
        (part + between(generator, 0, 3) * (suppliers / 4 + (part - 1) / suppliers)) % suppliers +
        1;
    fields[3].number = number;
    fields[4].number = 100 * between(generator, 1, 50);
    fields[5].number = fields[4].number / 100 * price_of(part);
    fields[6].number = between(generator, 0, 10);
    fields[7].number = between(generator, 0, 8);
    fields[10].number = ordered + between(generator, 1, 121);
    fields[11].number = ordered + between(generator, 30, 90);
    fields[12].number = fields[10].number + between(generator, 1, 30);
    set_text(generator, 8, fields[12].number <= today ? ONE_OF(generator, "R", "A") : "N");
    set_text(generator, 9, fields[10].number > today ? "O" : "F");
    set_text(generator, 13,
             ONE_OF(generator, "DELIVER IN PERSON", "COLLECT COD", "NONE", "TAKE BACK RETURN"));
    set_text(generator, 14,
             ONE_OF(generator, "REG AIR", "AIR", "RAIL", "SHIP", "TRUCK", "MAIL", "FOB"));
    set_prose(generator, 15, 10, 43);
}

/* An order sums its lines, so one function makes both. A quarter of the keys are used. */
static bool make_order(generator_t *generator, table_id_t table, int64_t index, row_callback_t emit,
                       void *context)
{
    field_t *fields = generator->fields;
    const int64_t ordered = between(generator, day_of(1992, 1, 1), day_of(1998, 8, 2));
    const int64_t lines = between(generator, 1, MAX_LINES);
    int64_t total = 0, open = 0;
    fields[0].number = (index + 1) / 8 * 32 + (index + 1) % 8;
    for (int64_t line = 1; line <= lines; line++) {
        make_line(generator, line, ordered);
        total += fields[5].number * (100 - fields[6].number) * (100 + fields[7].number) / 10000;
        open += fields[9].text[0] == 'O';
        if (table == LINEITEM && !emit(context, fields))
            return false;
    }
    if (table == LINEITEM)
        return true;
    /* Every third customer has no orders. */
    const int64_t customer = between(generator, 0, generator->counts[CUSTOMER] * 2 / 3 - 1);
    fields[1].number = customer / 2 * 3 + customer % 2 + 1;
    set_text(generator, 2, open == lines ? "O" : open ? "P" : "F");
    fields[3].number = total;
    fields[4].number = ordered;
    set_text(generator, 5,
             ONE_OF(generator, "1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"));
    const int64_t clerk = between(generator, 1, generator->counts[ORDERS] / 1500 + 1);
    if (generator->wanted >> 6 & 1)
        PRINT(generator, 6, "Clerk#%09" PRId64, clerk);
    fields[7].number = 0;
    set_prose(generator, 8, 19, 78);
    return emit(context, fields);
}

bool generate(table_id_t table, double scale, uint32_t wanted, int share, int shares,
              row_callback_t emit, void *context)
{
    generator_t generator = {{5, 25}, .wanted = wanted};
    for (table_id_t each = SUPPLIER; each < TABLE_COUNT; each++)
        generator.counts[each] = (int64_t)(count_at_scale_1[each] * scale + 0.5);
    bool ok = true;
    for (int64_t index = share; ok && index < generator.counts[table]; index += shares) {
        generator.state = mgi_hash_more(mgi_hash(table < ORDERS ? table : ORDERS), (uint64_t)index);
        if (table < ORDERS)
            make_row(&generator, table, index);
        ok = table < ORDERS ? emit(context, generator.fields)
                            : make_order(&generator, table, index, emit, context);
    }
    return ok;
}

static bool write_row(void *context, const field_t *fields)
{
    const table_id_t table = *(const table_id_t *)context;
    const table_kind_t *kind = &table_kinds[table];
    char line[MAX_FIELDS * TEXT_BYTES], *end = line;
    for (int i = 0; kind->columns[i].name; i++) {
        const field_type_t type = kind->columns[i].type;
        end = type >= TEXT   ? mempcpy(end, fields[i].text, (size_t)fields[i].number)
              : type == DATE ? write_date(end, (int32_t)fields[i].number)
                             : write_decimal(end, fields[i].number, type >= MONEY ? 2 : 0);
        *end++ = '|';
    }
    *end++ = '\n';
    return outputs_write((int)table, line, (size_t)(end - line));
}

static bool replaces_nothing(const char *folder)
{
    for (table_id_t table = 0; table < TABLE_COUNT; table++) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/%s.tbl", folder, table_kinds[table].name);
        if (access(path, F_OK) == 0)
            return print_failure("%s exists; remove it, or name another folder", path);
    }
    return true;
}

bool generate_files(double scale, const char *folder)
{
    bool ok = outputs_begin(folder) && replaces_nothing(folder);
    for (table_id_t table = 0; ok && table < TABLE_COUNT; table++) {
        char name[32];
        snprintf(name, sizeof(name), "%s.tbl", table_kinds[table].name);
        progress_show("writing", table, TABLE_COUNT);
        ok = outputs_add(name) && generate(table, scale, UINT32_MAX, 0, 1, write_row, &table);
    }
    progress_clear();
    ok = ok && outputs_flush() && replaces_nothing(folder) && outputs_commit();
    outputs_close();
    if (!ok)
        outputs_remove_folders();
    return ok;
}
