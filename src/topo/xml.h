/* An XML document as a tree, read with Expat. */
#ifndef MGI_TOPO_XML_H
#define MGI_TOPO_XML_H

#include "base/pool.h"

#define MGI_MAX_XML_DEPTH 64
#define MGI_MAX_XML_ELEMENTS (1 << 18)
#define MGI_MAX_XML_ATTRIBUTES (1 << 19)
#define MGI_MAX_XML_TAG_BYTES (1 << 18)

typedef struct mgi_element {
    const char *name;
    const char **attributes; /* Name, value, name, value, NULL. */
    MGI_LIST(char) text;     /* NUL-terminated; NULL if there is only white space. */
    size_t line;
    struct mgi_element *parent, *first_child, *last_child, *next;
    uint32_t mark; /* For the reader's use; starts as MGI_NONE. */
} mgi_element_t;

/*
 * Parses up to the end of the root element, and sets `*used` to the bytes consumed. Entities are
 * rejected, and a DTD is never fetched.
 */
mgi_status_t mgi_xml_parse(mgi_pool_t *pool, const char *text, size_t bytes, size_t first_line,
                           size_t *used, mgi_element_t **root);

/* Returns the next element in document order, or NULL. */
mgi_element_t *mgi_xml_following(const mgi_element_t *element);

bool mgi_xml_is(const mgi_element_t *element, const char *name);

/* Returns NULL if the attribute is absent or empty. */
const char *mgi_xml_get(const mgi_element_t *element, const char *name);
bool mgi_xml_has(const mgi_element_t *element, const char *name, const char *value);

/* An absent or empty attribute leaves `*value` as it is. Base 16 allows a leading 0x. */
mgi_status_t mgi_xml_integer(const mgi_element_t *element, const char *name, int base, int *value);

/* Like mgi_xml_integer(), for a non-negative real number. */
mgi_status_t mgi_xml_real(const mgi_element_t *element, const char *name, double *value);

#endif
