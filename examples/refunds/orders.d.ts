// What tools.json offers, for your editor and for a model's prompt. Cordon does not read this file.
declare const orders: {
  list(): Promise<{ id: string; cents: number; status: "delivered" | "damaged" | "lost" }[]>;
  refund(id: string, cents: number): Promise<{ refundId: string }>;
};
