#include "ops/layout.h"

static bool is_key(mgi_use_t use)
{
    return use >= MGI_USE_JOIN_KEY;
}

const mgi_cell_t *mgi_layout_find(const mgi_layout_t *layout, const mgi_column_t *columns,
                                  uint32_t column, mgi_use_t use)
{
    for (uint32_t i = 0; i < layout->cells.count; i++) {
        const mgi_cell_t *cell = &layout->cells.items[i];
        /* A key has lost the sign of its zero, and the payload of its NaN. */
        const bool has_value = is_key(cell->use) && columns[column].type.kind != MGI_VALUE_FLOAT;
        if (cell->column == column &&
            (cell->use == use || use == MGI_USE_NULLS || (use == MGI_USE_VALUE && has_value)))
            return cell;
    }
    return NULL;
}

mgi_status_t mgi_layout_add(mgi_pool_t *pool, mgi_layout_t *layout, const mgi_column_t *columns,
                            uint32_t column, mgi_use_t use)
{
    /* A join may pair one column with two. */
    if (use != MGI_USE_JOIN_KEY && mgi_layout_find(layout, columns, column, use))
        return MGI_OK;
    const mgi_type_t type = columns[column].type;
    const mgi_field_t field = {.null_word = MGI_NO_WORD,
                               .bits = type.kind >= MGI_VALUE_WIDE ? 64 : type.bits,
                               .kind = type.kind};
    return mgi_list_push(pool, &layout->cells, (mgi_cell_t){column, use, field});
}

uint32_t mgi_form_row_bytes(mgi_form_t form)
{
    return mgi_form_has_texts(form) || form.words * 8U > MGI_MAX_ROW_BYTES ? 0 : form.words * 8U;
}

static bool is_plain(const mgi_layout_t *layout, const mgi_column_t *columns, bool has_keys)
{
    bool plain = layout->cells.count > 0 && layout->cells.count <= MGI_MOST_PLAIN_WORDS;
    for (uint32_t i = 0; i < layout->cells.count; i++) {
        const mgi_cell_t *cell = &layout->cells.items[i];
        plain &= !columns[cell->column].may_be_null && cell->use != MGI_USE_NULLS &&
                 cell->field.kind < MGI_VALUE_WIDE && cell->field.bits >= 32 &&
                 is_key(cell->use) == (has_keys && i == 0) &&
                 !(is_key(cell->use) && cell->field.kind == MGI_VALUE_FLOAT);
    }
    return plain;
}

typedef struct packer {
    mgi_pool_t *pool;
    mgi_layout_t *layout;
    const mgi_column_t *columns;
    uint32_t bit;
} packer_t;

static mgi_status_t add_piece(packer_t *packer, const mgi_cell_t *cell, mgi_piece_kind_t kind,
                              uint32_t read_bits, uint32_t room_bits, uint32_t skip_bytes)
{
    const mgi_piece_t piece = {.word = (uint16_t)(packer->bit / 64),
                               .kind = (uint8_t)kind,
                               .bits = (uint8_t)read_bits,
                               .shift = (uint8_t)(packer->bit % 64)};
    packer->bit += room_bits;
    return mgi_list_push(packer->pool, &packer->layout->stencils,
                         (mgi_stencil_t){piece, cell->column, skip_bytes});
}

static mgi_status_t place_value(packer_t *packer, mgi_cell_t *cell, uint32_t room_bits)
{
    const mgi_type_t type = packer->columns[cell->column].type;
    cell->field.word = (uint16_t)(packer->bit / 64);
    cell->field.shift = (uint8_t)(packer->bit % 64);
    if (type.kind == MGI_VALUE_TEXT) {
        MGI_TRY(add_piece(packer, cell, MGI_PIECE_LENGTH, type.bits, 64, 0));
        return add_piece(packer, cell, MGI_PIECE_ADDRESS, type.bits, 64, 0);
    }
    if (type.kind == MGI_VALUE_WIDE) {
        MGI_TRY(add_piece(packer, cell, MGI_PIECE_HALF, 64, 64, 0));
        return add_piece(packer, cell, MGI_PIECE_HALF, 64, 64, 8);
    }
    const bool is_float_key = is_key(cell->use) && type.kind == MGI_VALUE_FLOAT;
    return add_piece(packer, cell, is_float_key ? MGI_PIECE_FLOAT_KEY : MGI_PIECE_VALUE, type.bits,
                     room_bits, 0);
}

/* The widest go first, so none straddles a word. */
static mgi_status_t place_values(packer_t *packer, bool keys, uint16_t *end)
{
    const mgi_layout_t *layout = packer->layout;
    for (uint32_t bits = 64; bits; bits /= 2) {
        for (uint32_t i = 0; i < layout->cells.count; i++) {
            mgi_cell_t *cell = &layout->cells.items[i];
            if (is_key(cell->use) == keys && cell->use != MGI_USE_NULLS &&
                cell->field.kind != MGI_VALUE_TEXT && cell->field.bits == bits)
                MGI_TRY(place_value(packer, cell, bits));
        }
    }
    for (uint32_t i = 0; i < layout->cells.count; i++) {
        mgi_cell_t *cell = &layout->cells.items[i];
        if (!packer->columns[cell->column].may_be_null || (cell->use == MGI_USE_GROUP_KEY) != keys)
            continue;
        cell->field.null_word = (uint16_t)(packer->bit / 64);
        cell->field.null_shift = (uint8_t)(packer->bit % 64);
        MGI_TRY(add_piece(packer, cell, MGI_PIECE_NULL_BIT, 1, 1, 0));
    }
    *end = (uint16_t)((packer->bit + 63) / 64);
    packer->bit = *end * 64U;
    return MGI_OK;
}

static mgi_status_t place_texts(packer_t *packer, bool keys, uint16_t *end)
{
    for (uint32_t i = 0; i < packer->layout->cells.count; i++) {
        mgi_cell_t *cell = &packer->layout->cells.items[i];
        if (is_key(cell->use) == keys && cell->use != MGI_USE_NULLS &&
            cell->field.kind == MGI_VALUE_TEXT)
            MGI_TRY(place_value(packer, cell, 64));
    }
    *end = (uint16_t)(packer->bit / 64);
    return MGI_OK;
}

mgi_status_t mgi_layout_finish(mgi_pool_t *pool, mgi_layout_t *layout, const mgi_column_t *columns,
                               bool has_keys)
{
    packer_t packer = {pool, layout, columns, 0};
    mgi_form_t *form = &layout->form;
    if (is_plain(layout, columns, has_keys)) {
        const uint16_t words = (uint16_t)layout->cells.count;
        for (uint32_t i = 0; i < words; i++)
            MGI_TRY(place_value(&packer, &layout->cells.items[i], 64));
        *form = (mgi_form_t){has_keys, has_keys, words, words};
        layout->plain_words = words;
        layout->row_bytes = words <= 2 ? 16 : 32;
        return MGI_OK;
    }
    MGI_TRY(place_values(&packer, true, &form->key_values));
    MGI_TRY(place_texts(&packer, true, &form->key_texts));
    /* With no keys, every row has the key 0. */
    if (has_keys && !form->key_texts) {
        form->key_values = form->key_texts = 1;
        packer.bit = 64;
    }
    MGI_TRY(place_values(&packer, false, &form->values));
    MGI_TRY(place_texts(&packer, false, &form->words));
    if (!form->words)
        form->values = form->words = 1;
    layout->row_bytes = mgi_form_row_bytes(*form);
    return MGI_OK;
}

mgi_piece_t mgi_stencil_bind(const mgi_stencil_t *stencil, const mgi_column_t *columns,
                             const struct ArrowArray *batch)
{
    const struct ArrowArray *array = batch->children[stencil->column];
    const mgi_column_t *column = &columns[stencil->column];
    mgi_piece_t piece = stencil->piece;
    piece.values = (const void *)((uintptr_t)array->buffers[1] + stencil->skip_bytes);
    piece.validity = column->may_be_null ? mgi_array_validity(array) : NULL;
    piece.text = column->type.kind == MGI_VALUE_TEXT ? array->buffers[2] : NULL;
    piece.offset = (uint64_t)(batch->offset + array->offset);
    return piece;
}
