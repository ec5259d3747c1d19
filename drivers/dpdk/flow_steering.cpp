#include "drivers/dpdk/flow_steering.hpp"

#include <rte_ethdev.h>
#include <rte_flow.h>

#include <vector>

namespace systole::drivers {

// One flow rule for each of the 256 values of the selector byte, because few devices can mask a payload byte
// and none can compute a remainder.
bool steer_by_flow_rules(std::uint16_t port, const net::endpoint& listen, std::uint16_t vlan,
                         const net::steering_rule& rule, std::uint32_t shard_count) {
    rte_flow_item_udp udp{};
    rte_flow_item_udp udp_mask{};
    udp.hdr.dst_port = rte_cpu_to_be_16(listen.port);
    udp_mask.hdr.dst_port = 0xffff;
    std::uint8_t shard_selector = 0;
    const std::uint8_t byte_mask = 0xff;
    const rte_flow_item_raw payload{
        .relative = 1, .offset = rule.selector_offset, .length = 1, .pattern = &shard_selector};
    const rte_flow_item_raw payload_mask{1, 1, 0x3fff'ffff, -1, 0xffff, 0xffff, &byte_mask};

    std::vector<rte_flow_item> pattern{{RTE_FLOW_ITEM_TYPE_ETH}};
    if (vlan != 0) pattern.push_back({RTE_FLOW_ITEM_TYPE_VLAN});
    pattern.insert(pattern.end(),
                   {{listen.address.is_v4() ? RTE_FLOW_ITEM_TYPE_IPV4 : RTE_FLOW_ITEM_TYPE_IPV6},
                    {RTE_FLOW_ITEM_TYPE_UDP, &udp, nullptr, &udp_mask},
                    {RTE_FLOW_ITEM_TYPE_RAW, &payload, nullptr, &payload_mask},
                    {RTE_FLOW_ITEM_TYPE_END}});
    rte_flow_action_queue queue{};
    const std::array<rte_flow_action, 2> actions{
        {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {RTE_FLOW_ACTION_TYPE_END}}};
    const rte_flow_attr ingress{.ingress = 1};
    rte_flow_error error{};
    do {
        queue.index = static_cast<std::uint16_t>(1 + rule.get_shard_for_byte(shard_selector, shard_count));
        if (rte_flow_create(port, &ingress, pattern.data(), actions.data(), &error) == nullptr) {
            rte_flow_flush(port, &error);
            return false;
        }
    } while (++shard_selector != 0);
    return true;
}

void set_rss_queues(std::uint16_t port, std::uint16_t first_queue, std::uint16_t queue_count) {
    rte_eth_dev_info info{};
    rte_eth_dev_info_get(port, &info);
    std::vector<rte_eth_rss_reta_entry64> table((info.reta_size + RTE_ETH_RETA_GROUP_SIZE - 1) /
                                                RTE_ETH_RETA_GROUP_SIZE);
    for (unsigned entry_index = 0; rte_eth_rss_reta_entry64 & group : table) {
        group.mask = ~0ULL;
        for (std::uint16_t& queue : group.reta)
            queue = static_cast<std::uint16_t>(first_queue + entry_index++ % queue_count);
    }
    if (!table.empty()) rte_eth_dev_rss_reta_update(port, table.data(), info.reta_size);
}

}  // namespace systole::drivers
