#include "topo/cards.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS " -_"
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const mgi_card_t cards[] = {
    {"P100", 60, 4, 3},
    {"V100", 70, 6, 3},
    {"T4", 75, 0, 3},
    {"Quadro RTX 6000", 75, 2, 3},
    {"Quadro RTX 8000", 75, 2, 3},
    {"TITAN RTX", 75, 2, 3},
    {"RTX 2080 Ti", 75, 2, 3},
    {"A100", 80, 12, 4},
    {"A800", 80, 8, 4},
    {"A30", 80, 4, 4},
    {"A10", 86, 0, 4},
    {"A10G", 86, 0, 4},
    {"A40", 86, 4, 4},
    {"RTX A4500", 86, 4, 4},
    {"RTX A5000", 86, 4, 4},
    {"RTX A5500", 86, 4, 4},
    {"RTX A6000", 86, 4, 4},
    {"RTX 3090", 86, 4, 4},
    {"L4", 89, 0, 4},
    {"L20", 89, 0, 4},
    {"L40", 89, 0, 4},
    {"L40S", 89, 0, 4},
    {"RTX 4090", 89, 0, 4},
    {"RTX 6000 Ada", 89, 0, 4},
    {"H100", 90, 18, 5},
    {"H200", 90, 18, 5},
    {"H800", 90, 8, 5},
    {"H20", 90, 18, 5},
    {"GH200", 90, 18, 5},
    {"B100", 100, 18, 5},
    {"B200", 100, 18, 5},
    {"GB200", 100, 18, 5},
    {"B300", 103, 18, 6},
    {"GB300", 103, 18, 6},
    {"RTX 5090", 120, 0, 5},
    {"RTX PRO 6000", 120, 0, 5},
};

/* Returns what follows `words` at the start of `text`, or NULL. Ignores case and separators. */
static const char *after_words(const char *text, const char *words)
{
    for (; *words; words++) {
        if (*words == ' ')
            continue;
        text += strspn(text, SEPARATORS);
        if (strncasecmp(text++, words, 1) != 0)
            return NULL;
    }
    return isalnum((unsigned char)*text) ? NULL : text;
}

static const mgi_card_t *card_at(const char *text)
{
    static const char *const brands[] = {"NVIDIA", "Tesla", "GeForce", "HGX", "DGX"};
    for (size_t i = 0; i < COUNT(brands); i++) {
        const char *rest = after_words(text, brands[i]);
        text = rest ? rest : text;
    }
    for (const mgi_card_t *card = cards; card < cards + COUNT(cards); card++) {
        if (after_words(text, card->name) ||
            (strncmp(card->name, "RTX ", 4) == 0 && after_words(text, card->name + 4)))
            return card;
    }
    return NULL;
}

mgi_status_t mgi_card_find(const char *name, const mgi_card_t **card)
{
    if ((*card = card_at(name)))
        return MGI_OK;
    mgi_text_t known;
    mgi_text_clear(&known);
    for (size_t i = 0; i < COUNT(cards); i++)
        mgi_text_add(&known, "%s%s", i ? ", " : "", cards[i].name);
    return mgi_fail(MGI_ERR_INVALID,
                    "the card '%.64s' is unknown; give its rates with --rate, or name one of %s",
                    name, known.data);
}

const mgi_card_t *mgi_card_next_named(const char **at)
{
    static const char *const brands[] = {"NVIDIA ", "NVIDIA-", "Tesla ", "GeForce ", "Quadro "};
    while (*(*at += strcspn(*at, "NTGQ"))) {
        const char *word = (*at)++;
        for (size_t i = 0; i < COUNT(brands); i++) {
            const mgi_card_t *card =
                strncmp(word, brands[i], strlen(brands[i])) == 0 ? card_at(word) : NULL;
            if (card)
                return card;
        }
    }
    return NULL;
}

const mgi_card_t *mgi_card_assumed(uint32_t nvlinks)
{
    return card_at(nvlinks > 12 ? "H100" : nvlinks > 6 || nvlinks == 0 ? "A100" : "V100");
}
