interface Order {
  id: string;
  cents: number;
  status: "delivered" | "damaged" | "lost";
}

const all: Order[] = await orders.list();
const owed = all.filter((order) => order.status !== "delivered");
console.log(`${owed.length} of ${all.length} orders are owed a refund`);

const refunds = await Promise.allSettled(owed.map((order) => orders.refund(order.id, order.cents)));

return owed.map((order, i) => ({ id: order.id, refunded: refunds[i].status === "fulfilled" }));
