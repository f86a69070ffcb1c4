#include "topo/hardware.h"

#include "topo/cards.h"

#include <stdlib.h>

#define AMAZON 0x1d0f
#define AMD 0x1002
#define CRAY 0x17db
#define HABANA 0x1da3
#define INTEL 0x8086

bool mgi_pci_is_gpu(mgi_pci_id_t id)
{
    return id.class_id >> 8 == 0x03 && (id.vendor == MGI_NVIDIA || id.vendor == 0);
}

/* Ignores plain VGA, class 0x0300, which is a server's console. */
const char *mgi_pci_foreign_maker(mgi_pci_id_t id)
{
    if (id.class_id != 0x0302 && id.class_id != 0x0380 && id.class_id != 0x1200)
        return NULL;
    if (id.vendor == AMD)
        return "AMD";
    return id.vendor == HABANA || (id.vendor == INTEL && id.class_id == 0x0380) ? "Intel" : NULL;
}

bool mgi_pci_is_nvswitch(mgi_pci_id_t id)
{
    return id.class_id == 0x0680 && (id.vendor == MGI_NVIDIA || id.vendor == 0);
}

bool mgi_pci_is_nic(mgi_pci_id_t id)
{
    return id.class_id >> 8 == 0x02 || id.class_id == 0x0c06;
}

bool mgi_pci_is_rdma(mgi_pci_id_t id)
{
    const bool is_efa = (id.vendor == AMAZON || id.vendor == 0) && id.device >> 4 == 0xefa;
    return id.class_id == 0x0207 || id.class_id == 0x0208 || id.class_id == 0x0c06 ||
           (id.class_id == 0x0200 && (is_efa || id.vendor == CRAY));
}

uint64_t mgi_pci_address(const char *text)
{
    static const struct {
        char follower;
        unsigned bits;
    } fields[] = {{':', 32}, {':', 8}, {'.', 8}, {'\0', 8}};
    uint64_t address = 0;
    for (size_t i = 0; text && i < 4; i++) {
        char *end;
        const unsigned long long value = strtoull(text, &end, 16);
        if (end == text || *end != fields[i].follower || value >> fields[i].bits)
            return UINT64_MAX;
        address = address << fields[i].bits | value;
        text = end + 1;
    }
    return text ? address : UINT64_MAX;
}

double mgi_pcie_rate(double gigatransfers, unsigned lanes)
{
    const double payload = gigatransfers < 8 ? 0.8 : gigatransfers < 64 ? 128.0 / 130 : 242.0 / 256;
    return gigatransfers * lanes * payload / 8;
}

double mgi_pcie_rate_of_generation(unsigned generation, unsigned lanes)
{
    static const double gigatransfers[] = {0, 2.5, 5, 8, 16, 32, 64, 128};
    return generation < 8 ? mgi_pcie_rate(gigatransfers[generation], lanes) : 0;
}

double mgi_nvlink_rate_of_sm(unsigned sm)
{
    return sm == 0 ? 0 : sm < 70 ? 20 : sm == 86 ? 14.0625 : sm < 100 ? 25 : 50;
}

double mgi_nvlink_rate_of_device(uint32_t pci_device)
{
    const unsigned sm = pci_device < 0x1d80                           ? 60
                        : pci_device >= 0x2200 && pci_device < 0x2300 ? 86
                        : pci_device < 0x2900                         ? 90
                                                                      : 100;
    return pci_device ? mgi_nvlink_rate_of_sm(sm) : 0;
}

double mgi_assumed_pcie_rate(uint32_t nvlinks)
{
    return mgi_pcie_rate_of_generation(mgi_card_assumed(nvlinks)->pcie_generation, 16);
}

double mgi_assumed_rdma_rate(double pcie_gb_per_s)
{
    double rate = 100;
    while (rate > pcie_gb_per_s && rate > 4)
        rate /= 2;
    return rate;
}
