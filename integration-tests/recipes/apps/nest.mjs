// A NestJS microservice, or with the argument "client" its caller.
// biome-ignore-all lint/correctness/noUnresolvedImports: the packages are installed under target/
import "reflect-metadata";
import { createInterface } from "node:readline";
import { Controller, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ClientProxyFactory, EventPattern, MessagePattern, Transport } from "@nestjs/microservices";
import { lastValueFrom } from "rxjs";

const settings = { transport: Transport.RMQ, options: { urls: [process.env.BROKER_URL], queue: "billing.requests" } };

async function serve() {
  class Billing {
    double(number) {
      return number * 2;
    }
    ordered(number) {
      console.log(`billed ${number}`);
    }
  }
  class Application {}

  // Node has no syntax for decorators, so they are called.
  Reflect.decorate([MessagePattern("double")], Billing.prototype, "double", { value: Billing.prototype.double });
  Reflect.decorate([EventPattern("ordered")], Billing.prototype, "ordered", { value: Billing.prototype.ordered });
  Controller()(Billing);
  Module({ controllers: [Billing] })(Application);
  await (await NestFactory.createMicroservice(Application, settings)).listen();
}

async function call() {
  const client = ClientProxyFactory.create(settings);
  let connections = 0;
  client.on("connect", () => console.log(`connection ${++connections}`));
  for await (const line of createInterface({ input: process.stdin })) {
    const [order, number] = line.split(" ");
    const answer = order === "send" ? client.send("double", Number(number)) : client.emit("ordered", Number(number));
    console.log(`${line}: ${(await lastValueFrom(answer)) ?? "done"}`);
  }
}

await (process.argv[2] === "client" ? call() : serve());
