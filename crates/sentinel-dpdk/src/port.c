// The calls to DPDK that are inline or take its structures. sys.rs declares these functions.
// Those that return an int give a negated errno on failure.

#include <rte_config.h>

#include <errno.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_memzone.h>

#define BURST 64
#define ALIGN 128

struct pool {
    struct rte_mempool *mbufs;
    const struct rte_memzone *zone;
    uint8_t *start;
    size_t bytes;
    size_t stride;
};

struct frame {
    struct rte_mbuf *mbuf;
    uint8_t *data;
    uint32_t captured;
    uint32_t sent;
    bool is_verified;
};

int sd_start(int count, char **arguments) {
    return rte_eal_init(count, arguments) < 0 ? -rte_errno : 0;
}

// The port of a device that has been probed.
int sd_find(const char *name) {
    uint16_t port;
    return rte_eth_dev_get_port_by_name(name, &port) == 0 ? port : -ENODEV;
}

void sd_pool_free(struct pool *pool) {
    rte_mempool_free(pool->mbufs);
    rte_memzone_free(pool->zone);
}

// Buffers in one piece of memory, with the byte at `payload_offset` of each frame aligned. With no
// cache in front of their ring, those that are freed in order are used again in order.
int sd_pool_create(struct pool *pool, uint16_t port, size_t bytes, uint32_t frame_bytes, uint32_t payload_offset) {
    const unsigned before = RTE_CACHE_LINE_SIZE + sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM;
    const unsigned padding = -(before + payload_offset) % ALIGN / RTE_MBUF_PRIV_ALIGN * RTE_MBUF_PRIV_ALIGN;
    // Some cards count the room in whole KiB.
    const unsigned room = RTE_ALIGN(frame_bytes, 1024);
    const size_t stride = RTE_ALIGN(before + padding + room, ALIGN), page = 2 << 20;
    struct rte_pktmbuf_pool_private layout = {
        .mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + room,
        .mbuf_priv_size = padding,
    };
    const int socket = rte_eth_dev_socket_id(port);
    const unsigned flags = rte_eal_iova_mode() == RTE_IOVA_PA ? RTE_MEMZONE_IOVA_CONTIG : 0;
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "sentinel_%u", port);

    *pool = (struct pool){.bytes = RTE_ALIGN(bytes, page)};
    pool->zone = rte_memzone_reserve_aligned(name, pool->bytes, socket, flags, page);
    if (!pool->zone) return -rte_errno;
    pool->start = pool->zone->addr;
    pool->mbufs = rte_mempool_create_empty(name, bytes / stride, stride - RTE_CACHE_LINE_SIZE, 0, sizeof layout, socket,
                                           RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG);
    int code = pool->mbufs ? rte_mempool_set_ops_byname(pool->mbufs, "ring_mp_mc", NULL) : -rte_errno;
    if (code == 0) {
        rte_pktmbuf_pool_init(pool->mbufs, &layout);
        code = rte_mempool_populate_iova(pool->mbufs, (char *)pool->start, pool->zone->iova, pool->bytes, NULL, NULL);
    }
    if (code < 0) {
        sd_pool_free(pool);
        return code;
    }
    pool->stride = pool->mbufs->header_size + pool->mbufs->elt_size + pool->mbufs->trailer_size;
    return rte_mempool_obj_iter(pool->mbufs, rte_pktmbuf_init, NULL);
}

// Leaves all traffic to the kernel but that of our flow rules. Few devices can.
int sd_isolate(uint16_t port) {
    struct rte_flow_error error;
    return rte_flow_isolate(port, 1, &error);
}

// Starts one queue each way. The receive queue takes no more than `descriptors` buffers.
int sd_port_start(uint16_t port, const struct pool *pool, uint32_t mtu, uint16_t descriptors) {
    struct rte_eth_dev_info info;
    uint16_t to_send = 1024;
    int code = rte_eth_dev_info_get(port, &info);
    if (code < 0) return code;
    // memif carries frames of any length, but admits only to the standard MTU.
    if (strcmp(info.driver_name, "net_memif") == 0) mtu = RTE_ETHER_MTU;
    const struct rte_eth_conf settings = {
        .rxmode = {.mtu = mtu, .offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_CHECKSUM},
    };
    const int socket = rte_eth_dev_socket_id(port);
    if ((code = rte_eth_dev_configure(port, 1, 1, &settings)) < 0 ||
        (code = rte_eth_dev_adjust_nb_rx_tx_desc(port, &descriptors, &to_send)) < 0 ||
        (code = rte_eth_rx_queue_setup(port, 0, descriptors, socket, NULL, pool->mbufs)) < 0 ||
        (code = rte_eth_tx_queue_setup(port, 0, to_send, socket, NULL)) < 0)
        return code;
    return rte_eth_dev_start(port);
}

// Sends to our queue the datagrams for `udp_port` whose destination, under `mask`, is `mac`.
int sd_steer(uint16_t port, const uint8_t *mac, const uint8_t *mask, uint16_t udp_port, bool ipv6) {
    struct rte_flow_item_eth eth = {0}, eth_mask = {0};
    memcpy(eth.hdr.dst_addr.addr_bytes, mac, RTE_ETHER_ADDR_LEN);
    memcpy(eth_mask.hdr.dst_addr.addr_bytes, mask, RTE_ETHER_ADDR_LEN);
    const struct rte_flow_item_udp udp = {.hdr = {.dst_port = rte_cpu_to_be_16(udp_port)}};
    const struct rte_flow_item_udp udp_mask = {.hdr = {.dst_port = UINT16_MAX}};
    const struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH, .spec = &eth, .mask = &eth_mask},
        {.type = ipv6 ? RTE_FLOW_ITEM_TYPE_IPV6 : RTE_FLOW_ITEM_TYPE_IPV4},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    const struct rte_flow_action_queue queue = {.index = 0};
    const struct rte_flow_action actions[] = {
        {.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &queue},
        {.type = RTE_FLOW_ACTION_TYPE_END},
    };
    const struct rte_flow_attr ingress = {.ingress = 1};
    struct rte_flow_error error;
    return rte_flow_create(port, &ingress, pattern, actions, &error) ? 0 : -rte_errno;
}

bool sd_is_up(uint16_t port) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

// The frames that the card had no room for, or found damaged.
uint64_t sd_drops(uint16_t port) {
    struct rte_eth_stats stats;
    return rte_eth_stats_get(port, &stats) == 0 ? stats.imissed + stats.ierrors : 0;
}

// Fills in up to BURST frames.
size_t sd_receive(uint16_t port, struct frame *frames) {
    struct rte_mbuf *mbufs[BURST];
    const size_t count = rte_eth_rx_burst(port, 0, mbufs, BURST);
    for (size_t i = 0; i < count; i++) {
        rte_prefetch0(mbufs[i]);
        rte_prefetch0(RTE_PTR_ADD(mbufs[i], RTE_CACHE_LINE_SIZE));
    }
    for (size_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        const uint64_t verdict = mbuf->ol_flags & (RTE_MBUF_F_RX_L4_CKSUM_MASK | RTE_MBUF_F_RX_IP_CKSUM_BAD);
        frames[i] = (struct frame){
            .mbuf = mbuf,
            .data = rte_pktmbuf_mtod(mbuf, uint8_t *),
            .captured = mbuf->data_len,
            .sent = mbuf->pkt_len,
            .is_verified = verdict == RTE_MBUF_F_RX_L4_CKSUM_GOOD,
        };
        rte_prefetch0(frames[i].data);
        rte_prefetch0(frames[i].data + RTE_CACHE_LINE_SIZE);
    }
    return count;
}

// An empty buffer for a frame of `bytes`, whose place goes to `data`. Null if all are in use.
struct rte_mbuf *sd_allocate(const struct pool *pool, uint16_t bytes, uint8_t **data) {
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool->mbufs);
    if (mbuf) *data = (uint8_t *)rte_pktmbuf_append(mbuf, bytes);
    return mbuf;
}

size_t sd_send(uint16_t port, struct rte_mbuf **mbufs, size_t count) {
    return rte_eth_tx_burst(port, 0, mbufs, RTE_MIN(count, (size_t)BURST));
}
