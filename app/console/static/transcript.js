import { streamTurn } from "./turn.js";

streamTurn(document.querySelector(".turn"));
