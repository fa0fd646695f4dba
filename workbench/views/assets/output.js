// Runs in a notebook's HTML output, which needs no kernel.
import { startWhenSeen } from "./views.js";

startWhenSeen(document.currentScript.parentElement);
