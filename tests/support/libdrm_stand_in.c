/* Answers the few ioctls that libamd_smi sends through libdrm, for render nodes that are plain
 * files. Each holds the card's marketing name. Everything else comes from the real library. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct version { int major, minor, patch, name_len; char *name; int date_len; char *date; int desc_len; char *desc; };
struct bus { uint16_t domain; uint8_t bus, dev, func; };
struct device { char **nodes; int available_nodes, bustype; struct bus *bus; void *info; struct bus own_bus; uint16_t own_info[8]; };
struct info_request { uint64_t answer; uint32_t size, query; };

enum { INFO_VRAM_USAGE = 0x10, INFO_VRAM_GTT = 0x14, INFO_DEV_INFO = 0x16, INFO_MEMORY = 0x19 };

static int scan_device_file(int fd, const char *file, const char *format, void *a, void *b) {
    char link[64], node[256] = "", path[512];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, node, sizeof node - 1) < 0) return 0;
    snprintf(path, sizeof path, "/sys/class/drm%s/device/%s", strrchr(node, '/'), file);
    FILE *stream = fopen(path, "r");
    if (!stream) return 0;
    int found = fscanf(stream, format, a, b);
    fclose(stream);
    return found;
}

struct version *drmGetVersion(int fd) {
    static struct version version = {3, 64, 0, 6, "amdgpu", 8, "20150101", 7, "AMD GPU"};
    char name[8] = "";
    if (pread(fd, name, 5, 0) == 5 && !strcmp(name, "crash")) abort(); /* inside amdsmi_init */
    return &version;
}
void drmFreeVersion(struct version *version) {}

int drmGetDevice(int fd, struct device **out) {
    struct device *device = calloc(1, sizeof *device);
    device->bus = &device->own_bus;
    device->info = device->own_info;
    device->own_info[0] = 0x1002;
    scan_device_file(fd, "uevent", "%*s %*s PCI_SLOT_NAME=%hx:%hhx", &device->bus->domain, &device->bus->bus);
    *out = device;
    return 0;
}
void drmFreeDevice(struct device **device) { free(*device); *device = NULL; }

int drmCommandWrite(int fd, unsigned long command, struct info_request *request, unsigned long size) {
    uint64_t *answer = (uint64_t *)request->answer;
    memset(answer, 0, request->size);
    switch (request->query) {
    case INFO_VRAM_USAGE: scan_device_file(fd, "mem_info_vram_used", "%lu", answer, NULL); return 0;
    case INFO_VRAM_GTT:
    case INFO_MEMORY: scan_device_file(fd, "mem_info_vram_total", "%lu", answer, NULL); return 0;
    case INFO_DEV_INFO: scan_device_file(fd, "device", "%x", answer, NULL); return 0;
    default: return -EINVAL;
    }
}

int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, char **name) {
    *major = 3, *minor = 64, *name = calloc(1, 128);
    if (pread(fd, *name, 127, 0) > 0) (*name)[strcspn(*name, "\n")] = 0;
    return 0;
}
int amdgpu_device_deinitialize(char *name) { return 0; } /* callers use the name after this */
const char *amdgpu_get_marketing_name(char *name) { return name; }
