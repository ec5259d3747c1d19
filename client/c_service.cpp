#include "client/c_boundary.hpp"
#include "client/service.hpp"

using namespace systole;
using namespace systole::client;

namespace {

struct service_handle : systole_service {
    service_handle(std::string_view node, std::string_view name, duration hang_limit)
        : systole_service{}, registration{node, name, hang_limit} {
        static_assert(sizeof registration.get_page().progress == sizeof *progress);
        progress = reinterpret_cast<std::uint64_t*>(&registration.get_page().progress);
    }

    service registration;
    pid_t owner_pid = getpid();
};

/// Returns null if `handle` is null or the caller is a forked child, which has only a copy of the handle.
service_handle* get_owned_handle(systole_service* handle) noexcept {
    auto* const owned_handle = static_cast<service_handle*>(handle);
    return owned_handle != nullptr && owned_handle->owner_pid == getpid() ? owned_handle : nullptr;
}

}  // namespace

int systole_service_open(const char* node, const char* name, int64_t hang_limit_ns,
                         systole_service** service) {
    return catch_exceptions([&] {
        *service = new service_handle{node != nullptr ? node : "", name, duration{hang_limit_ns}};
        return 0;
    });
}

void systole_service_set_hang_limit(systole_service* service, int64_t hang_limit_ns) {
    if (auto* const owned_handle = get_owned_handle(service))
        owned_handle->registration.get_page().hang_limit.set(duration{hang_limit_ns});
}

void systole_service_prepare_exec(systole_service* service) {
    if (auto* const owned_handle = get_owned_handle(service)) owned_handle->registration.prepare_exec();
}

void systole_service_close(systole_service* service) { delete get_owned_handle(service); }
