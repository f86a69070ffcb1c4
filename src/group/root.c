#include "group/root.h"

#include "base/fork.h"
#include "base/settings.h"
#include "control/controller.h"
#include "net/interfaces.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Ports derived from a job's name lie above the default port, and below Linux's ephemeral range. */
#define DERIVED_PORTS 10000U

/* A controller that this process runs. All of its groups with that root address share it. */
typedef struct mgi_hosted {
    struct mgi_hosted *next;
    mgi_controller_t *controller;
    mgi_address_text_t address;
    uint32_t holders;
} hosted_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static hosted_t *all_hosted;

/* A forked child inherits the list, but not the controllers' threads. */
static void forget_hosted(void)
{
    pthread_mutex_init(&lock, NULL);
    all_hosted = NULL;
}
MGI_AFTER_FORK(forget_hosted);

static const char *setting(mgi_setting_id_t id)
{
    return mgi_setting_text(&mgi_setting_table[id]);
}

static bool take_hosted(mgi_root_t *root)
{
    const mgi_address_text_t address = mgi_address_format(&root->controller.address);
    for (hosted_t *at = all_hosted; at && !root->hosted; at = at->next) {
        if (strcmp(at->address.text, address.text) == 0)
            root->hosted = at;
    }
    return root->hosted;
}

/* Under the lock. */
static mgi_status_t start_hosting(mgi_root_t *root, const mgi_settings_t *settings)
{
    mgi_controller_options_t options = {root->controller, root->token,
                                        settings->values[MGI_SETTING_HEARTBEAT_MS],
                                        settings->values[MGI_SETTING_ENCRYPT], NULL};
    hosted_t *hosted = calloc(1, sizeof(*hosted));
    const mgi_status_t status =
        hosted ? mgi_controller_start(&options, &hosted->controller)
               : mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a group");
    if (status != MGI_OK) {
        free(hosted);
        return status;
    }
    root->controller = options.location;
    hosted->address = mgi_address_format(&root->controller.address);
    hosted->next = all_hosted;
    root->hosted = all_hosted = hosted;
    return MGI_OK;
}

static mgi_status_t host(mgi_root_t *root, const mgi_settings_t *settings)
{
    pthread_mutex_lock(&lock);
    const mgi_status_t status = take_hosted(root) ? MGI_OK : start_hosting(root, settings);
    if (status == MGI_OK) {
        root->hosted->holders++;
        mgi_controller_expect(root->hosted->controller, root->job);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void mgi_root_leave(mgi_root_t *root)
{
    hosted_t *hosted = root->hosted, **link = &all_hosted;
    pthread_mutex_lock(&lock);
    if (hosted && --hosted->holders == 0) {
        while (*link != hosted)
            link = &(*link)->next;
        *link = hosted->next;
        mgi_controller_stop(hosted->controller);
        free(hosted);
    }
    pthread_mutex_unlock(&lock);
    root->hosted = NULL;
}

static mgi_status_t read_location(mgi_root_t *root, mgi_setting_id_t id, uint64_t deadline)
{
    MGI_TRY_AT(
        mgi_location_find(setting(id), MGI_DEFAULT_PORT, root->token, deadline, &root->controller),
        "%s", mgi_setting_table[id].name);
    return MGI_OK;
}

static mgi_status_t derive_location(mgi_root_t *root, const mgi_placement_t *placement,
                                    uint64_t deadline)
{
    const uint64_t hash =
        mgi_hash_more(mgi_hash_bytes(placement->job, strlen(placement->job)), placement->launch);
    if (!placement->spans_hosts) {
        char name[100];
        snprintf(name, sizeof(name), "@mgi/%u/%.50s/%08" PRIx32, (unsigned)geteuid(),
                 placement->job, (uint32_t)hash);
        return mgi_address_parse(name, 0, false, &root->controller.address);
    }
    MGI_TRY_AT(mgi_location_find(placement->first_host,
                                 (uint16_t)(MGI_DEFAULT_PORT + 1 + hash % DERIVED_PORTS),
                                 root->token, deadline, &root->controller),
               "%s", "MGI_ROOT is unset, and the launcher's first host is of no use");
    root->controller.is_on_nics = true;
    return MGI_OK;
}

static mgi_status_t find_by_launcher(mgi_root_t *root, const mgi_placement_t *placement,
                                     const mgi_settings_t *settings, uint64_t deadline)
{
    /* Ranks make their groups in one order, so this tells a job's groups apart. */
    static atomic_uint groups_made;
    const unsigned number = groups_made++;
    snprintf(root->job, sizeof(root->job), number ? "%s#%u" : "%s", placement->job, number + 1);
    MGI_TRY(mgi_token_read(root->token));
    root->is_embedded = !setting(MGI_SETTING_CONTROLLER);
    const mgi_setting_id_t given = root->is_embedded ? MGI_SETTING_ROOT : MGI_SETTING_CONTROLLER;
    if (placement->spans_hosts && !setting(given) && !*placement->first_host)
        return mgi_fail(MGI_ERR_INVALID,
                        "the job spans hosts, and its launcher names no first host; "
                        "set MGI_ROOT to an ADDRESS:PORT of rank 0's host");
    if (placement->spans_hosts)
        MGI_TRY(mgi_token_require(root->token, "the job"));
    MGI_TRY(setting(given) ? read_location(root, given, deadline)
                           : derive_location(root, placement, deadline));
    root->spans_hosts = placement->spans_hosts || !mgi_location_is_private(&root->controller);
    return root->is_embedded && placement->rank == 0 ? host(root, settings) : MGI_OK;
}

/*
 * The id's zone names an interface of the host that created the id, which this host may not have.
 */
static mgi_status_t read_id_address(mgi_root_t *root, char *address)
{
    char *zone = strchr(address, '%');
    const char *end = zone ? strchr(zone, ']') : NULL;
    if (mgi_address_parse(address, 0, false, &root->controller.address) != MGI_OK && end)
        memmove(zone, end, strlen(end) + 1);
    MGI_TRY(mgi_address_parse(address, 0, false, &root->controller.address));
    return mgi_address_choose_zone(&root->controller.address);
}

/* "mgi1", then 'e' if a rank runs the controller or else 's', the address, job and token. */
static mgi_status_t find_by_id(mgi_root_t *root, const char *id)
{
    char kind = 0, address[sizeof(mgi_address_text_t)];
    int end = 0;
    if (sscanf(id, "mgi1,%c,%111[^,],%32[0-9a-f],%n", &kind, address, root->job, &end) != 3 ||
        !end || strlen(id + end) >= sizeof(root->token))
        return mgi_fail(MGI_ERR_INVALID,
                        "the id is damaged; pass on all that mgi_group_id_create gave");
    snprintf(root->token, sizeof(root->token), "%s", id + end);
    MGI_TRY(read_id_address(root, address));
    root->is_embedded = kind == 'e';
    root->spans_hosts = !mgi_location_is_private(&root->controller);
    pthread_mutex_lock(&lock);
    if (root->is_embedded && take_hosted(root))
        root->hosted->holders++;
    pthread_mutex_unlock(&lock);
    return root->spans_hosts ? mgi_token_require(root->token, address) : MGI_OK;
}

mgi_status_t mgi_root_find(mgi_root_t *root, const mgi_placement_t *placement, const char *id,
                           const mgi_settings_t *settings, uint64_t deadline)
{
    *root = (mgi_root_t){0};
    return id ? find_by_id(root, id) : find_by_launcher(root, placement, settings, deadline);
}

/*
 * An id holds one address. A host name may resolve to loopback here, so use a NIC's address
 * instead.
 */
static mgi_status_t choose_nic(mgi_location_t *location)
{
    const uint16_t port = mgi_address_port(&location->address);
    size_t count;
    if (location->is_on_nics)
        MGI_TRY(mgi_nic_addresses(&location->address, 1, &count));
    mgi_address_set_port(&location->address, port);
    location->is_on_nics = false;
    return MGI_OK;
}

/* The controller has no holder until a group of this process takes it. */
static mgi_status_t open_new_root(mgi_root_t *root, const char *address,
                                  const mgi_settings_t *settings)
{
    mgi_secret_t token;
    MGI_TRY(mgi_secret_create(&token));
    snprintf(root->token, sizeof(root->token), "%s", token.text);
    MGI_TRY(
        mgi_location_find(address ? address : "127.0.0.1", 0, root->token, 0, &root->controller));
    MGI_TRY(choose_nic(&root->controller));
    if (mgi_address_is_wildcard(&root->controller.address))
        return mgi_fail(MGI_ERR_INVALID,
                        "other hosts cannot connect to %s; give one of this host's own "
                        "addresses",
                        address);
    pthread_mutex_lock(&lock);
    const mgi_status_t status = start_hosting(root, settings);
    pthread_mutex_unlock(&lock);
    return status;
}

mgi_status_t mgi_group_id_create(const char *address, char id[MGI_GROUP_ID_BYTES])
{
    mgi_root_t root = {.is_embedded = address || !setting(MGI_SETTING_CONTROLLER)};
    mgi_settings_t settings;
    mgi_secret_t job;
    if (!id)
        return mgi_fail(MGI_ERR_INVALID, "mgi_group_id_create needs somewhere to put the id");
    MGI_TRY(mgi_settings_read(&settings));
    MGI_TRY(mgi_secret_create(&job));
    if (root.is_embedded) {
        MGI_TRY(open_new_root(&root, address, &settings));
    } else {
        MGI_TRY(mgi_token_read(root.token));
        MGI_TRY(read_location(&root, MGI_SETTING_CONTROLLER,
                              mgi_after_ms(mgi_now(), settings.values[MGI_SETTING_JOIN_MS])));
        MGI_TRY(choose_nic(&root.controller));
    }
    snprintf(id, MGI_GROUP_ID_BYTES, "mgi1,%c,%s,%s,%s", root.is_embedded ? 'e' : 's',
             mgi_address_format(&root.controller.address).text, job.text, root.token);
    return MGI_OK;
}
