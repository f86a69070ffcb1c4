#include "flow/parcel.h"

bool mgi_manifest_fits(const mgi_shape_t *shape, const manifest_t *manifest)
{
    uint64_t room = 0;
    bool fits = manifest->count <= (manifest->serial ? PARCEL_BATCHES : 0);
    for (uint32_t i = 0; fits && i < manifest->count; i++) {
        const mgi_batch_label_t *label = &manifest->labels[i];
        const uint64_t row_bytes = manifest->row_bytes;
        room += mgi_batch_room(shape, label);
        fits = label->rows && label->kind == (row_bytes ? MGI_BATCH_ROWS : MGI_BATCH_RECORDS) &&
               (!row_bytes || label->bytes == label->rows * row_bytes) &&
               label->lane < shape->lanes &&
               label->bytes + mgi_batch_index_bytes(label) <= mgi_batch_room(shape, label);
    }
    return fits && room <= MGI_CELL_BYTES;
}

static size_t cut(const char *data, size_t bytes, struct iovec *segments)
{
    size_t count = 0;
    for (size_t at = 0; at < bytes; at += MGI_PIECE_BYTES)
        segments[count++] = (struct iovec){
            (char *)data + at, bytes - at < MGI_PIECE_BYTES ? bytes - at : MGI_PIECE_BYTES};
    return count;
}

size_t mgi_batch_segments(const mgi_shape_t *shape, const mgi_batch_label_t *label,
                          const char *data, struct iovec *segments)
{
    const size_t index_bytes = mgi_batch_index_bytes(label);
    const size_t count = cut(data, label->bytes, segments);
    return count +
           cut(data + mgi_batch_room(shape, label) - index_bytes, index_bytes, segments + count);
}
