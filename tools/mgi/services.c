/* The controller and the agent, as programs. Both run until a signal ends them. */
#include "services.h"

#include "base/settings.h"
#include "control/agent.h"
#include "control/controller.h"
#include "topo/discover.h"
#include "work/print.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

bool find_service(const char *address, bool waits, service_t *service)
{
    mgi_settings_t settings;
    if (!address)
        address = mgi_setting_text(&mgi_setting_table[MGI_SETTING_CONTROLLER]);
    if (!succeeded(mgi_settings_read(&settings)))
        return false;
    service->heartbeat_ms = settings.values[MGI_SETTING_HEARTBEAT_MS];
    service->credentials.encrypts = settings.values[MGI_SETTING_ENCRYPT];
    const uint64_t deadline =
        waits ? mgi_after_ms(mgi_now(), settings.values[MGI_SETTING_JOIN_MS]) : 0;
    return succeeded(mgi_token_read(service->token)) &&
           succeeded(mgi_location_find(address ? address : "127.0.0.1", MGI_DEFAULT_PORT,
                                       service->token, deadline, &service->location)) &&
           succeeded(mgi_key_derive(NULL, service->token, strlen(service->token),
                                    &service->credentials.key));
}

/* Call this before starting threads. */
static sigset_t hold_signals(void)
{
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGUSR1);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    signal(SIGPIPE, SIG_IGN);
    return ending;
}

static void log_line(const char *text)
{
    print_note("%s", text);
}

static int run_controller(const arguments_t *arguments)
{
    service_t service;
    const char *address = arguments->texts[OPTION_ADDRESS];
    if (!find_service(address ? address : "127.0.0.1", true, &service))
        return EXIT_FAILED;
    if (has_option(arguments, OPTION_PORT))
        mgi_address_set_port(&service.location.address, (uint16_t)arguments->port);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    const sigset_t ending = hold_signals();
    mgi_controller_options_t options = {service.location, service.token, service.heartbeat_ms,
                                        service.credentials.encrypts, log_line};
    mgi_controller_t *controller;
    if (!succeeded(mgi_controller_start(&options, &controller)))
        return EXIT_FAILED;
    const mgi_address_text_t at = mgi_address_format(&options.location.address);
    if (has_option(arguments, OPTION_JSON))
        print_json(json_pack("{s:s}", "address", at.text));
    else
        printf("listening at %s\n", at.text);
    fflush(stdout);
    int number;
    sigwait(&ending, &number);
    mgi_controller_stop(controller);
    return EXIT_DONE;
}

typedef struct watcher {
    mgi_address_text_t controller;
    mgi_agent_event_t last;
    bool has_connected, has_failed;
} watcher_t;

/* A refusal at the start is a configuration error. A later one may be temporary. */
static void on_agent(void *context, mgi_agent_event_t event, mgi_status_t status, json_t *message)
{
    (void)status;
    (void)message;
    watcher_t *watcher = context;
    const bool gives_up = event == MGI_AGENT_REFUSED && !watcher->has_connected;
    if (event != watcher->last && event == MGI_AGENT_CONNECTED)
        print_note("connected to the controller at %s", watcher->controller.text);
    else if (event != watcher->last)
        print_note("%s: %s", gives_up ? "the controller refused" : "waiting for the controller",
                   mgi_last_error());
    watcher->last = event;
    watcher->has_connected |= event == MGI_AGENT_CONNECTED;
    watcher->has_failed |= gives_up;
    if (gives_up)
        kill(getpid(), SIGUSR1);
}

static int run_agent(const arguments_t *arguments)
{
    service_t service;
    mgi_topology_t *graph;
    char host[MGI_MAX_NAME_BYTES + 1];
    if (!find_service(arguments->texts[OPTION_CONTROLLER], true, &service))
        return EXIT_FAILED;
    const sigset_t ending = hold_signals();
    if (!succeeded(mgi_host_name(host)) || !succeeded(mgi_topology_discover(NULL, &graph)))
        return EXIT_FAILED;
    watcher_t watcher = {mgi_address_format(&service.location.address), MGI_AGENT_RANK_LIST, false,
                         false};
    const mgi_agent_options_t options = {service.location.address,
                                         service.credentials,
                                         service.heartbeat_ms,
                                         host,
                                         graph,
                                         NULL,
                                         on_agent,
                                         &watcher};
    mgi_agent_t *agent = NULL;
    int number;
    const bool has_started = succeeded(mgi_agent_start(&options, &agent));
    mgi_topology_destroy(graph);
    if (has_started)
        sigwait(&ending, &number);
    mgi_agent_stop(agent);
    return has_started && !watcher.has_failed ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_controller = {
    .name = "controller",
    .summary = "Run the service that forms groups and plans their channels.",
    .details =
        "Jobs use it if MGI_CONTROLLER names it. Any address but loopback needs MGI_TOKEN or\n"
        "MGI_TOKEN_FILE; with neither it serves only its own user. It stores nothing, and may be\n"
        "restarted under running jobs.\n",
    .example = "MGI_TOKEN_FILE=/etc/mgi/token mgi controller -a 10.0.0.1",
    .options = OPTION_BIT(OPTION_ADDRESS) | OPTION_BIT(OPTION_PORT),
    .run = run_controller,
};

const command_t command_agent = {
    .name = "agent",
    .summary = "Report this host's hardware and health to the controller.",
    .details =
        "It waits for a controller that is not there, and reconnects to one that restarts.\n",
    .example = "MGI_TOKEN_FILE=/etc/mgi/token mgi agent -c 10.0.0.1",
    .options = OPTION_BIT(OPTION_CONTROLLER),
    .has_no_result = true,
    .run = run_agent,
};
